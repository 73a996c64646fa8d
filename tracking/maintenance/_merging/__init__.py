"""Merging: `stores` brings in a store or a pack, whose runs the others match and merge."""
