"""Processing many files: executors and archives."""
