"""Picks the run that a call of `runs.start` means, under `torchrun` and after a restart.

The ranks agree through the key-value store of `torchrun`'s agent, which lasts as long as the
launch, with its restarts. The first to arrive decides, so no rank waits for another.

A program that its launcher may restart leaves a mark in its run, named by the launch, the
description and the params. After a restart, the same call finds that mark and continues the run,
if it cannot be another trial's.
"""

from __future__ import annotations

import datetime
import functools
import itertools
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import TrackingError
from .._store import codec
from .._store.runs import catalog, liveness, run_ids
from .._support import disk


class Plan(NamedTuple):
    """The run to open, which may not exist yet, and the attempt at it that all ranks share."""

    name: str
    attempt: int
    identity: dict[str, str]  # the id and time of creation, if the run is new; otherwise empty


class _Launch(NamedTuple):
    store: Any
    token: str  # which no other launch has
    restarts: int


class _Mark(NamedTuple):
    call: str  # a digest of the launch, the description and the params
    restarts: int
    rank: int | None

    def locate(self, run: Path) -> Path:
        """Returns the mark's file. It is named as a lock, which merges and packs skip."""
        return run / f".start-{self.call}-{self.restarts}-{self.rank}.lock"


@functools.cache
def _join_launch(rank: int) -> _Launch | None:
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        if rank:
            raise TrackingError(
                "This torchrun shares no store with its ranks, so they cannot agree on a run; use "
                "--rdzv-backend=c10d, or call runs.start on rank 0 alone."
            )
        return None
    from torch.distributed import PrefixStore, TCPStore

    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    store = PrefixStore("eelo", TCPStore(*address, timeout=datetime.timedelta(minutes=5)))
    restarts = _count_restarts(store, rank)
    if os.environ["GROUP_WORLD_SIZE"] == "1":  # of several nodes, each counts only its own failures
        restarts = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    return _Launch(store, store.compare_set("token", "", disk.draw_token()).decode(), restarts)


def _count_restarts(store: Any, rank: int) -> int:
    """Joins the latest group of ranks, or the next if that has this rank or is of another size."""
    size = os.environ["WORLD_SIZE"]
    return next(
        group
        for group in itertools.count()
        if store.compare_set(f"sizes/{group}", "", size).decode() == size
        and not store.check([f"sizes/{group + 1}"])
        and store.add(f"members/{group}/{rank}", 1) == 1
    )


def _list_marks(info: dict[str, Any], rank: int | None) -> list[_Mark]:
    """Returns a call's mark for each launcher that it is under, from the innermost."""
    launchers: list[tuple[object, int]] = []
    if rank is not None and (launch := _join_launch(rank)):
        launchers.append((launch.token, launch.restarts))
    if job := os.environ.get("SLURM_JOB_ID"):
        task = os.environ.get("SLURM_PROCID") if rank is None else None
        launchers.append(((job, task), int(os.environ.get("SLURM_RESTART_COUNT") or 0)))
    call = info["description"], codec.dumps(info["params"], "params")
    return [_Mark(run_ids.derive_id(who, *call), restarts, rank) for who, restarts in launchers]


def leave_marks(folder: Path, info: dict[str, Any], rank: int | None) -> None:
    for mark in _list_marks(info, rank):
        mark.locate(folder).touch()


def is_leader(folder: Path, rank: int | None) -> bool:
    """Tells whether no lower rank has opened a run so far."""
    ranks = (mark.stem.rpartition("-")[2] for mark in folder.glob(".start-*.lock"))
    return not (rank and any(other.isdecimal() and int(other) < rank for other in ranks))


def store_leaders_info(folder: Path, info: dict[str, Any], rank: int) -> None:
    """Puts a rank's info over that of higher ranks, one of which may have made the run."""
    with disk.hold_lock(folder, "info"):
        if is_leader(folder, rank):
            theirs, stamps = catalog.read_with_stamps(folder)
            merged = theirs | info | {"params": theirs["params"] | info["params"]}
            catalog.write(folder, merged, stamps)


def _claim_earlier_run(home: Path, info: dict[str, Any], rank: int | None) -> Path | None:
    """Returns the one run that this call opened before a restart, if that is still to finish.

    Of several, none is taken, since the program may have skipped any number of them.
    """
    for mark in _list_marks(info, rank):
        found = home.glob(f"*/.start-{mark.call}-*.lock") if mark.restarts else ()
        marked = list({path.parent for path in found})
        if len(marked) == 1 and liveness.status(marked[0]) != "finished":
            with suppress(FileExistsError):  # it has been opened since the restart
                mark.locate(marked[0]).touch(exist_ok=False)
                return marked[0]
    return None


def plan_run(home: Path, name: str, info: dict[str, Any], rank: int | None) -> Plan:
    """Returns the run to open, given the one that this call would make by itself.

    `info` is as it would be stored, so that no mark is a digest of a password.
    """
    if earlier := _claim_earlier_run(home, info, rank):
        plan = Plan(earlier.name, liveness.find_last_attempt(earlier) + 1, {})
    else:
        plan = Plan(name, 1, {key: info[key] for key in (run_ids.KEY, "_created")})
    if rank is None or not (launch := _join_launch(rank)):
        return plan
    calls = f"{launch.restarts}/{run_ids.derive_id(info['description'])}"
    count = launch.store.add(f"calls/{calls}/{rank}", 1)
    agreed = launch.store.compare_set(f"plans/{calls}/{count}", "", json.dumps(plan))
    return Plan(*json.loads(agreed))
