"""One self-contained HTML page from any number of scene logs."""
