"""What a notebook or a web browser shows: the run browser's page, and the live view."""
