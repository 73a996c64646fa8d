"""Merging: `stores` brings in a store or a pack, and `run_merging` joins two copies of a run."""
