"""A channel as TensorBoard's curves, which hold one point for each step, in rising order."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...stats import _channel, _histograms, _records, _resampling

# A record of these kinds has a value only beside the ones before it.
_RELATIVE = ("rate", "period", "duty", "cumsum")


def split_by_step(name: str, steps: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Splits records into those with steps and those without, whose steps then count from 0.

    Yields each part's tag, its records' positions, and their steps.
    """
    stepped = steps != _channel.NO_STEP
    if stepped.any():
        yield name, np.flatnonzero(stepped), steps[stepped]
    if len(rest := np.flatnonzero(~stepped)):
        yield f"{name} (no step)" if stepped.any() else name, rest, np.arange(len(rest))


def list_scalars(
    channel: _channel.Channel, created: int
) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Yields each curve's tag, times, steps and values. Times are microseconds since 1970."""
    records = _records.load(channel)
    for tag, places, steps in split_by_step(channel.name, records.steps):
        part = records.take(places)
        bins = _resampling.bin_by_step(part.times - created, steps, 1)
        if len(bins.labels) < len(steps) or channel.kind in _RELATIVE:
            fields = _resampling.resample(channel.kind, part.values, bins)
        else:
            fields = _resampling.evaluate_records(channel.kind, part.values[bins.last])
        if channel.kind == "mean_std":
            fields = {_resampling.VALUE: fields["μ"], "σ": fields["σ"]}
        for field, values in fields.items():
            name = tag if field == _resampling.VALUE else f"{tag}/{field}"
            yield name, part.stamps[bins.last], bins.labels, values


def _pool_histograms(edges: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Joins histograms, given a row for each. A bin's values are taken to be at its middle."""
    if len(edges) == 1:
        return edges[0], counts[0]
    share = np.linspace(0, 1, _channel.BINS + 1)
    wide = np.maximum.accumulate(edges.min() * (1 - share) + edges.max() * share)
    places = np.searchsorted(wide[1:-1], edges[:, :-1] / 2 + edges[:, 1:] / 2, "right")
    return wide, np.bincount(places.ravel(), counts.ravel(), _channel.BINS)


def list_histograms(
    values: np.ndarray, steps: np.ndarray
) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    """Yields each step with its last record's position, and the edges and counts of its values."""
    order = np.argsort(steps, kind="stable")
    order = order[_histograms.get_counts(values).sum(axis=1)[order] > 0]
    for places in np.split(order, np.flatnonzero(np.diff(steps[order])) + 1):
        if len(places):
            edges, counts = (
                _histograms.compute_edges(values[places]),
                _histograms.get_counts(values[places]),
            )
            yield int(steps[places[0]]), places[-1], *_pool_histograms(edges, counts)
