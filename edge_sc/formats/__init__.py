"""Text and files in and out: tables, rows, annotations, times, URLs and atomic writes."""
