"""Lifelong person re-identification in JAX."""
