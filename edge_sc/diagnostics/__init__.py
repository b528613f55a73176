"""Checks and timings of the local machine."""
