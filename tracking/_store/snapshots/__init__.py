"""A run's snapshots on disk."""
