"""The side-by-side benchmark that `benchmarks/run` starts."""
