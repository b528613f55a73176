"""Data sets, metrics and cross-validation."""
