"""Learners, which record what they do as runs."""

from .selfplay import train

__all__ = ["train"]
