"""Fitting what a trained model still lacks: INT8 ranges and confidences."""
