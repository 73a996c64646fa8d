"""Packs: `packing` writes one, `unpacking` checks and opens one, and `container` is the file."""
