"""Worlds made of games that are Python objects."""
