"""Whole jobs that are built from scoring: indexing, calibration and training."""
