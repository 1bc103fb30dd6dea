"""A model folder together with its method: opening it, teaching it and scoring it."""
