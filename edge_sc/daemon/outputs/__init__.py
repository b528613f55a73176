"""Consumers of the daemon's events."""
