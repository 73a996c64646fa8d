"""From a store to DataFrames and figures. docs/analysis.md has examples."""

from .._ledger.notation import Game
from .crosstables import crosstable
from .curves import grouped_curves
from .frontiers import FrontierFit, fit_frontier
from .job_progress import progress
from .kept_games import games
from .live_view import LiveView, live
from .reporting import report
from .scaling_laws import Tradeoff, scaling, tradeoff
from .tables import load_field, run_data, snapshot_data
from .time_curves import board_runs

__all__ = [
    "FrontierFit",
    "Game",
    "LiveView",
    "Tradeoff",
    "board_runs",
    "crosstable",
    "fit_frontier",
    "games",
    "grouped_curves",
    "live",
    "load_field",
    "progress",
    "report",
    "run_data",
    "scaling",
    "snapshot_data",
    "tradeoff",
]
