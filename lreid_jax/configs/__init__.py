"""One file per experiment, each found by its name."""
