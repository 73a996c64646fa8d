"""Moves in any game: their names, lines of them, and the limit on their number."""
