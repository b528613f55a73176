"""Converters for third-party models."""
