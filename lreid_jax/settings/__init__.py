"""The settings: how each is declared, and how a config becomes checked values. Needs no JAX."""
