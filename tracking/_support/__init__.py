"""Helpers for files, text, arguments and the terminal, which know nothing of runs."""

STORE_MARKER = "eelo-store.json"  # the file that makes a folder a store
