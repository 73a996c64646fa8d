"""Runs' info and status, and how runs are found."""
