"""Comparisons, peaks and frontiers, with their errors."""
