"""What `runs.start` adds to a new run: keeping it open, its config, and sharing it among ranks."""
