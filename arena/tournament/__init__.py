"""Joins the evaluator and ratings to the store: picks snapshots, keeps the ledger, publishes."""

from .playing import TournamentError, play

__all__ = ["TournamentError", "play"]
