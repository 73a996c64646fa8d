"""Joins the evaluator and ratings to the store: picks snapshots, keeps the ledger, publishes."""

from .playing import TournamentError, play
from .watching import Watcher, watch

__all__ = ["TournamentError", "Watcher", "play", "watch"]
