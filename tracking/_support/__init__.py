"""Helpers for files, text, SQLite and the terminal: the only private code that `arena` may use."""
