"""Imports what an optional extra installs."""

from __future__ import annotations

import importlib
from typing import Any

from .._errors import TrackingError

# What each of setup.cfg's extras installs. An index may know another package by eelo's own name.
PACKAGES = {
    "cards": "huggingface_hub Jinja2",
    "dask": "distributed",
    "games": "open_spiel",
    "lm": "transformers",
    "parquet": "pyarrow",
    "pettingzoo": "'pettingzoo[classic]'",
    "slurm": "submitit",
    "sweeps": "'mcp<3' optuna",
    "tensorboard": "tensorboard",
    "wandb": "wandb",
}


def import_extra(module: str, extra: str, job: str, error: type[Exception] = TrackingError) -> Any:
    """Imports `module`, or raises `error` to say which packages of an `extra` the `job` needs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as missing:
        raise error(f"{job} needs {missing.name}; run: pip install {PACKAGES[extra]}") from None
