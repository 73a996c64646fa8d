"""Gathers from the store what a card may say about one snapshot. What is missing is left out."""

from __future__ import annotations

import math
import shlex
import warnings
from collections.abc import Mapping
from typing import Any

from .. import files, runs, stats, storage
from .._errors import NotFoundError, TrackingError
from .._extension import stored_ratings
from .._store import secrets
from .._store.edits import secret_records
from .._store.runs import catalog
from .._store.snapshots import snapshot_files
from ..stats import _channel
from ..stats._ratings import list_rating_channels

_SOFTWARE = {
    "torch": ("PyTorch", "Networks and training"),
    "numpy": ("NumPy", "Arrays"),
    "eelo": ("eelo", "Tracking and rating"),
}


class CardWarning(UserWarning):
    """Something that a card should say is not in the store."""


def find_weights(state: Any) -> dict[str, Any] | None:
    """Returns a state's tensors by name: those under `agent` or `model`, or else at its top."""
    import torch

    places = map(state.get, ("agent", "model")) if isinstance(state, Mapping) else ()
    for found in (*places, state):
        entries = found.items() if isinstance(found, Mapping) else ()
        if tensors := {str(k): v for k, v in entries if isinstance(v, torch.Tensor)}:
            return tensors
    return None


def _read_last_value(
    run: str, name: str, kind: str, step: Any, created: str, began: str, *, timed: bool
) -> dict[str, Any] | None:
    """Returns a channel's last value from no later than a snapshot, or None if it has none.

    `step` and `created` are the snapshot's, and `began` is when the run was created. The result's
    `own` is whether the value was logged at the snapshot's very step or time. The snapshot is not
    `timed` if another shares its time, as files that were copied together do.
    """
    import pandas as pd

    records = stats.records(run, name)
    by_step = step is not None and records["step"].notna().any()
    if not (by_step or timed):
        return None
    folder = _channel.get_folder(catalog.find_folder(run), name)
    if kind in _channel.MEANS:  # whose records at one step are one point
        points = stats.points(run, name, by="step")
        times = pd.to_timedelta((points["time"] * 1e6).round(), "us")
        table = pd.DataFrame(points, points["step"] if by_step else times).sort_index(kind="stable")
        curve, steps = table["value"], table["step"]
    else:
        curve = stats.pandas(run, name, rule=None, by="step" if by_step else "time")
        steps = records["step"]
    saved = pd.Timestamp(created) - pd.Timestamp(began)
    earlier = curve[curve.index <= (step if by_step else saved)]
    if by_step and not stored_ratings.is_channel(name, folder):
        # The channel may count steps in other units than the snapshot does, so a record that was
        # logged after the snapshot counts only if it has the snapshot's very step.
        fair = (records["at"] <= pd.Timestamp(created)) | (records["step"] == step)
        earlier = earlier[earlier.index.isin(records["step"][fair].dropna())]
    if earlier.empty:
        return None
    last, when = earlier.iloc[-1], earlier.index[-1]
    value, error = (last["μ"], last["σ"]) if kind == "mean_std" else (last, None)
    own_step = when if by_step else steps.iloc[len(earlier) - 1]
    return {
        "name": name,
        "value": None if math.isnan(value) else float(value),
        "stderr": None if error is None else float(error),
        "step": None if pd.isna(own_step) else int(own_step),
        "seconds": None if by_step else when.total_seconds(),
        "own": bool(when == (step if by_step else saved)),
    }


def _list_acknowledgments(info: dict[str, Any]) -> list[dict[str, str]]:
    """Returns the run's own acknowledgments, and then the software that it used."""
    given = info.get("acknowledgments") or {}
    if not isinstance(given, Mapping):
        raise TrackingError("A run's acknowledgments must be a dict from who to what for.")
    versions = info.get("_versions") or {}
    used = {
        f"{n} {versions[key]}": role for key, (n, role) in _SOFTWARE.items() if versions.get(key)
    }
    return [{"name": name, "role": role} for name, role in {**given, **used}.items()]


def _drop_missing(value: Any) -> Any:
    """Drops every None from nested dicts, so that a template sees those keys as undefined."""
    if isinstance(value, dict):
        return {key: _drop_missing(item) for key, item in value.items() if item is not None}
    return [_drop_missing(item) for item in value] if isinstance(value, list) else value


def resolve_snapshot(run: str, snapshot: int) -> int:
    """Returns the number of an existing snapshot, given that or a position such as -1."""
    if not snapshot_files.list_numbers(catalog.find_folder(run), "json"):
        raise NotFoundError(f"Run {run} has no snapshots; storage.save_snapshot stores one.")
    return snapshot_files.find_number(run, snapshot)


def gather(run: str, snapshot: int) -> dict[str, Any]:
    """Returns the variables for a card's template, which docs/sharing.md lists."""
    idx, known = resolve_snapshot(run, snapshot), secrets.find_known()
    known = secret_records.find_secrets(catalog.find_folder(run), known)
    info = secrets.hide_in_value(runs.info(run), known)
    saved = stored_ratings.refit_snapshots(files.root(), {run: storage.snapshots(run)})[run]
    metadata = secrets.hide_in_value(saved[idx], known)
    timed = [about["_created"] for about in saved.values()].count(metadata["_created"]) == 1
    tensors = find_weights(storage.load_snapshot(run, idx))
    step = metadata.get("step", metadata.get("n_samples"))
    step = step if isinstance(step, int | float) else None  # users' metadata may hold anything
    readings = (
        _read_last_value(run, name, kind, step, metadata["_created"], info["_created"], timed=timed)
        for name, kind in sorted(stats.channels(run).items())
        if kind not in _channel.NO_LAST_VALUE
    )
    logged = [reading for reading in readings if reading]
    units = {name: stored_ratings.unit_of(name) for name in list_rating_channels(run)}
    metrics = [r for r in logged if r["name"] not in units]
    # Each anchor's rating is a tournament's, or else the last that was logged.
    found = {r["name"]: {**r, units[r["name"]]: r["value"]} for r in logged if r not in metrics}
    found |= {c: {**r, "own": True} for c, r in stored_ratings.read_published(metadata).items()}
    rated = [
        {**r, "anchor": stored_ratings.anchor_of(c), "unit": stored_ratings.unit_of(c)}
        for c, r in sorted(found.items())
    ]
    if not any(rating["own"] for rating in rated):
        lacking = "score" if "score" in units.values() else "eElo" if units else "eElo or score"
        fix = f"`arena play {shlex.quote(run)}` rates it"
        warnings.warn(f"Snapshot {idx} has no {lacking}; {fix}.", CardWarning, 3)
    facts = {
        "run": run,
        "description": info["description"],
        "params": info["params"],
        "info": info,
        "snapshot": {**metadata, "number": idx, "step": step},
        "n_parameters": tensors
        and sum(t.numel() for t in tensors.values() if t.is_floating_point()),
        "metrics": metrics,
        "ratings": rated,
        "acknowledgments": _list_acknowledgments(info),
    }
    return _drop_missing(facts)
