"""Runs, channels, ratings and games as DataFrames. It needs no matplotlib."""
