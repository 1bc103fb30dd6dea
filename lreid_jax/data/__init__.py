"""Benchmarks, users' sites and the way from files to batches."""
