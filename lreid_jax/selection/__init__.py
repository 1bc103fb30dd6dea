"""From feature statistics to a choice of adapters."""
