"""Imports what an optional extra installs."""

from __future__ import annotations

import importlib
from typing import Any

from .._errors import TrackingError


def need(module: str, extra: str, job: str, error: type[Exception] = TrackingError) -> Any:
    """Imports `module`, or raises `error` to say that `job` needs eelo's `extra` installed."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as missing:
        raise error(f"{job} needs {missing.name}; run: pip install 'eelo[{extra}]'") from None
