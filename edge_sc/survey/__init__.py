"""Noise survey statistics: levels, periods, source shares, exclusions and limits."""
