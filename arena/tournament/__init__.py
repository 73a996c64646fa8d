"""Joins the evaluator and the ratings to the store: picks snapshots, keeps the ledger, publishes."""

from .playing import TournamentError, play

__all__ = ["TournamentError", "play"]
