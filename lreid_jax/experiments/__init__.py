"""Lifelong runs, their results and their reports."""
