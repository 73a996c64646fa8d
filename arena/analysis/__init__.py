"""From a store to DataFrames and figures. docs/analysis.md has examples."""

from .._records import Game
from .activity import progress
from .boards import board_runs
from .crosstables import crosstable
from .curves import grouped_curves
from .frontiers import FrontierFit, fit_frontier
from .laws import Tradeoff, scaling, tradeoff
from .records import games
from .reporting import report
from .tables import load_field, run_data, snapshot_data
from .viewing import LiveView, live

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
