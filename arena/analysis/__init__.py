"""From a store to DataFrames and figures. docs/analysis.md has examples."""

from .._ledger.notation import Game
from .channel_means import load_field
from .channel_plots import channel_curves
from .comparing import compare
from .crosstables import crosstable
from .curves import grouped_curves
from .frontiers import FrontierFit, fit_frontier
from .job_progress import progress
from .kept_games import games
from .leaderboard_tables import LeaderboardTable, leaderboard
from .ledger_fits import fit, results
from .live_view import LiveView, live
from .peaks import best_snapshots
from .predecessors import forgetting
from .reporting import Page, browse, report
from .scaling_laws import Tradeoff, scaling, tradeoff
from .tables import run_data, snapshot_data
from .time_curves import board_runs

__all__ = [
    "FrontierFit",
    "Game",
    "LeaderboardTable",
    "LiveView",
    "Page",
    "Tradeoff",
    "best_snapshots",
    "board_runs",
    "browse",
    "channel_curves",
    "compare",
    "crosstable",
    "fit",
    "fit_frontier",
    "forgetting",
    "games",
    "grouped_curves",
    "leaderboard",
    "live",
    "load_field",
    "progress",
    "report",
    "results",
    "run_data",
    "scaling",
    "snapshot_data",
    "tradeoff",
]
