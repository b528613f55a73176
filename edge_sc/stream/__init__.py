"""Samples to decisions to segments. Pure: no clock, thread or I/O."""
