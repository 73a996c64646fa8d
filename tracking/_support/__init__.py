"""Helpers for files, text, SQLite and the terminal: the only private code that `arena` may use."""

STORE_MARKER = "eelo-store.json"  # the file that makes a folder a store
