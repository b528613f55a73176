"""The window's data sources."""
