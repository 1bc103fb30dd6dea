"""Ranking and lifelong metrics."""
