"""Connects a tournament to a Dask cluster."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tracking._shared import import_extra

from .._errors import ArenaError

_CONNECT_SECONDS = 10
_ADDRESS = re.compile(r"\S+:\d{1,5}/?")


@contextmanager
def connect_executor(scheduler: Any) -> Iterator[Any]:
    """Yields an executor for an address or a Dask cluster. An executor, or None, comes as it is."""
    if scheduler is None or hasattr(scheduler, "submit"):
        yield scheduler
        return
    if not (hasattr(scheduler, "scheduler_address") or _ADDRESS.fullmatch(str(scheduler))):
        # Given no address, Dask would start a cluster, and its dashboard on every interface.
        raise ArenaError(f"scheduler is an address such as tcp://HOST:8786, not {scheduler!r}.")
    distributed = import_extra("distributed", "dask", "Playing on a cluster", ArenaError)
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ArenaError(
            f"No Dask scheduler answers at {scheduler} ({str(error).splitlines()[0]}); "
            "give the address that `dask scheduler` prints."
        ) from None
    log = logging.getLogger("distributed.client")  # it would add tracebacks to our one line
    disabled, log.disabled = log.disabled, True
    try:
        with client:
            yield client
    finally:
        log.disabled = disabled
