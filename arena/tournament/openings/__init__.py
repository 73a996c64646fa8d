"""Books of openings."""
