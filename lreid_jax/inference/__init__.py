"""Using what was learned: encoders, search, calibration and export."""
