"""Short labels for runs and snapshots, made of what differs among them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tracking import runs
from tracking._extension.stored_ratings import anchor_of
from tracking._shared import flatten_params, hide_in_table

from ._ledger.names import split_name

if TYPE_CHECKING:
    import pandas as pd

Params = Mapping[str, Mapping[str, Any]]  # by run, and then by the param's name

_NAME = re.compile(r"\d{8}-\d{6}-(?P<random>[0-9a-f]{6})[0-9a-f]*-?(?P<suffix>.*)", re.DOTALL)
_LONG = 32  # characters of a value, past which it is likely a path or a whole config


def gather_params(table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Returns each run's params, with those inside a dict under names such as `model.width`."""
    return {
        str(run): {str(k): v for k, v in params.items() if not isinstance(v, dict)}
        | flatten_params(params)
        for run, params in table["params"].items()
    }


def is_seed(name: str) -> bool:
    """Tells whether a param is a seed, as `seed`, `train.seed` and `random_seed` are."""
    return re.split("[._-]", name)[-1] == "seed"


def format_value(value: Any, digits: int = 15) -> str:
    """Returns a param's value as it is shown. 2.0 and 2 read alike."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e6 else f"{value:.{digits}g}"
    return "none" if value is None else str(value)


def format_values(values: Sequence[Any]) -> list[str]:
    """Returns values as text, with floats cut to as few digits as merge none of them."""
    tries = [[format_value(value, digits) for value in values] for digits in (3, 6, 15)]
    return next(texts for texts in tries if len(set(texts)) >= len(set(tries[-1])))


def shorten_names(names: Iterable[str]) -> dict[str, str]:
    """Returns each param's last part, as `width` for `model.width`, unless another shares it."""
    ends = {name: name.rpartition(".")[2] for name in names}
    counts = Counter(ends.values())
    return {name: end if end and counts[end] == 1 else name for name, end in ends.items()}


def _add_run_names(labels: list[str], runs: list[str]) -> list[str]:
    """Adds a part of the run's name to each label that is empty or not unique."""
    pieces = [_NAME.fullmatch(run) for run in runs]
    for piece in ("suffix", "random", None):
        counts = Counter(labels)
        extras = [m[piece] if m and piece else run for m, run in zip(pieces, runs, strict=True)]
        longer = [
            label if label and counts[label] == 1 else f"{label} ({extra})" if label else extra
            for label, extra in zip(labels, extras, strict=True)
        ]
        if len(set(longer)) == len(runs) and all(longer):
            break
    return longer


def _label_by_params(params: Params, descriptions: list[str], forks: list[str]) -> list[str]:
    """Returns labels of the params, and then the other words, that each tell more runs apart."""
    varied, ranks = {}, {}  # the algorithm comes first, then numbers, text, seeds and paths
    for name in dict.fromkeys(name for own in params.values() for name in own):
        values = [own.get(name) for own in params.values()]
        if len(set(shown := format_values(values))) > 1:
            numbers = all(value is None or isinstance(value, int | float) for value in values)
            paths = all(value.startswith("/") for value in shown)
            varied[name] = shown
            ranks[name] = name != "algorithm", paths, is_seed(name), not numbers
    short, ranked = shorten_names(varied), sorted(varied, key=ranks.__getitem__)
    brief = [name for name in ranked if max(map(len, varied[name])) <= _LONG]
    usable = [[f"{short[name]}={value}" for value in varied[name]] for name in brief]
    labels = [""] * len(params)
    for more in (*usable, descriptions, forks):
        if len(set(zip(labels, more, strict=True))) > len(set(labels)):
            labels = [f"{label} {word}".strip() for label, word in zip(labels, more, strict=True)]
    return labels


def _are_experiments(groups: Mapping[str, Params]) -> bool:
    """Tells whether some runs' descriptions say more than their params could.

    That is so if the descriptions' runs have other sets of params, or cannot be told by them.
    """
    names = {frozenset(name for own in runs.values() for name in own) for runs in groups.values()}
    recipes = [
        {repr(sorted(p for p in own.items() if not is_seed(p[0]))) for own in runs.values()}
        for runs in groups.values()
    ]
    shared = len(set().union(*recipes)) < sum(map(len, recipes))
    return max(map(len, groups), default=0) <= _LONG and (shared or len(names) > 1)


def label_runs(table: pd.DataFrame) -> dict[str, str]:
    """Returns a different label for each row of `tracking.runs.pandas`, such as `lr=0.01 seed=2`.

    A label has the params that tell the runs apart. Runs of several experiments go first by their
    descriptions, as does a lone run. Where all that fails, a label has a part of the run's name.
    """
    params = gather_params(table)
    descriptions = dict(zip(params, map(str, table["description"]), strict=True))
    parents = dict(zip(params, table.get("parent", ()), strict=False))
    groups: dict[str, dict[str, Any]] = {}
    for run, own in params.items():
        groups.setdefault(descriptions[run], {})[run] = own
    if len(params) > 1 and not _are_experiments(groups):
        groups = {"": params}
    labels: dict[str, str] = {}
    for heading, own in groups.items():
        forks = ["fork" if parents.get(run) else "" for run in own]
        words = _label_by_params(own, [descriptions[run] for run in own], forks)
        labels |= {run: f"{heading} {word}".strip() for run, word in zip(own, words, strict=True)}
    return dict(zip(params, _add_run_names([labels[r] for r in params], list(params)), strict=True))


def label_snapshots(
    snapshots: Iterable[tuple[str, int, int]], runs: Mapping[str, str]
) -> list[str]:
    """Returns a label such as `lr=0.01 #3` for each run, snapshot and count of nodes.

    `runs` has the runs' labels. Nodes are added, as in `#3@64`, if a run has played with several.
    """
    listed = list(snapshots)
    counts = Counter(run for run, _ in {(run, nodes) for run, _, nodes in listed})
    return [f"{runs[run]} #{idx}" + f"@{nodes}" * (counts[run] > 1) for run, idx, nodes in listed]


def label_players(players: Iterable[Hashable], among: Iterable[str] = ()) -> dict[Hashable, str]:
    """Returns a label for each of these players that is a snapshot of a run in the store.

    The labels also tell their runs from those in `among`.
    """
    if not (snapshots := {player: found for player in players if (found := split_name(player))}):
        return {}
    table = runs.pandas()
    table = hide_in_table(table[table.index.isin([*among, *(s[0] for s in snapshots.values())])])
    known = {player: found for player, found in snapshots.items() if found[0] in table.index}
    labels = label_snapshots(known.values(), label_runs(table)) if known else []
    return dict(zip(known, labels, strict=True))


def describe_zeros(channels: Iterable[str], among: Iterable[str]) -> dict[str, str]:
    """Returns each channel's zero point, as `reference = 0` or, for a snapshot, `from lr=0.01 #0`.

    `among` is the runs that are shown with it.
    """
    anchors = {channel: anchor_of(channel) for channel in channels}
    labels = label_players(anchors.values(), among)
    for name in set(anchors.values()) - labels.keys():
        if (found := split_name(name)) and (parts := _NAME.fullmatch(found[0])):  # its run is gone
            labels[name] = f"{parts['random']} {parts['suffix']}".strip() + f" #{found[1]}"
    return {c: f"from {labels[a]}" if a in labels else f"{a} = 0" for c, a in anchors.items()}


def relabel_message(message: str, labels: Mapping[Any, str]) -> str:
    """Returns a message with a label in place of each player's name that it quotes."""
    for player, label in labels.items():
        message = message.replace(repr(player), repr(label))
    return message
