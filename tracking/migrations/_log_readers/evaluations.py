"""Reads the `evaluations.npz` of Stable-Baselines3's `EvalCallback`."""

from __future__ import annotations

import datetime
import zipfile
from pathlib import Path

from . import metrics
from .keys import Entry, Keys, Options
from .metrics import Metrics

# Each array has a row of episodes for each evaluation. The callback logs their means so.
_CHANNELS = {
    "results": "eval/mean_reward",
    "ep_lengths": "eval/mean_ep_length",
    "successes": "eval/success_rate",
}


def read(path: Path, options: Options) -> Metrics:
    import numpy as np

    try:
        with open(path, "rb") as file, np.load(file) as arrays:
            means = {name: arrays[key].mean(1) for key, name in _CHANNELS.items() if key in arrays}
            entries: list[Entry] = [
                (i + 1, {"step": int(step), **{name: float(means[name][i]) for name in means}})
                for i, step in enumerate(arrays["timesteps"])
            ]
    except (zipfile.BadZipFile, EOFError, LookupError, TypeError, ValueError):
        raise ValueError(
            "it was not read, as it is half written, or is not what Stable-Baselines3 saves"
        ) from None
    return metrics.read(iter(entries), Keys(("step",), (), ()), datetime.UTC, resumes=False)
