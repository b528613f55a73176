"""The scene log: an SQLite file of segments, detections and levels. All SQL is in this package."""
