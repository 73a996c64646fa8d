"""Solved positions, and how many of them a snapshot gets right."""
