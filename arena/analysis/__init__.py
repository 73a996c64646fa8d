"""From a store to DataFrames and figures. docs/analysis.md has examples."""

from .boards import board_runs
from .curves import grouped_curves
from .tables import load_field, run_data, snapshot_data

__all__ = ["board_runs", "grouped_curves", "load_field", "run_data", "snapshot_data"]
