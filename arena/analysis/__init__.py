"""From a store to DataFrames and figures. docs/analysis.md has examples.

Each of `data`, `statistics`, `plots` and `browser` builds only on those before it.
"""

from .._ledger.notation import Game
from .browser.live_view import LiveView, live
from .browser.reporting import Page, browse, report
from .data.channel_means import load_field
from .data.leaderboards import LeaderboardTable, leaderboard
from .data.league_players import fit, games, results
from .data.run_tables import progress, run_data
from .data.snapshot_tables import snapshot_data
from .plots.crosstables import crosstable, forgetting
from .plots.curves import board_runs, channel_curves, grouped_curves
from .plots.scaling_laws import scaling, tradeoff
from .statistics.comparing import compare
from .statistics.frontiers import FrontierFit, fit_frontier
from .statistics.peaks import best_snapshots
from .statistics.tradeoffs import Tradeoff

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
