"""Joins the evaluator and ratings to the store: picks snapshots, keeps the ledger, publishes."""

from .._errors import TournamentError
from ..ratings.head_to_head import Match
from .matching import match
from .playing import play
from .probes.probing import probe
from .watching import Watcher, watch

__all__ = ["Match", "TournamentError", "Watcher", "match", "play", "probe", "watch"]
