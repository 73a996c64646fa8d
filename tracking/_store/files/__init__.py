"""The files and source code that a run holds."""
