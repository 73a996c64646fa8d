"""Imports folders of checkpoints, configs and logs, as training scripts leave them.

`finding`, `trackers`, `series` and `sharing` sort the files into runs. For each, `following` picks
the stored run that it goes on with, by what `comparing` has read, and writes what that run lacks.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...._errors import TrackingError
from ...._store import codec, layout
from ...._store.secrets import redaction
from ...._support.params import simplify_value
from ..._log_readers import keys
from ..._reports import Problem, Report, show_progress
from ..job import resolve_folder, start_import
from . import following, options, sharing
from .options import Call


def _list_texts(argument: str, value: str | Sequence[str] | None) -> list[str]:
    texts = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise TrackingError(f"{argument} must be a string or a list of them, not {value!r:.60}.")
    return [str(text) for text in texts]


def _check_params(params: Any) -> dict[str, Any]:
    if not isinstance(params := simplify_value(params) or {}, Mapping):
        raise TrackingError(f"params must be a dict, not a {type(params).__name__}.")
    if not all(isinstance(name, str) for name in params):
        raise TrackingError("The names of params must be strings.")
    return codec.loads(codec.dumps(params, "params", max_bytes=redaction.MAX_BYTES // 4))


def _find_runs(call: Call, problems: list[Problem], file: Path | None) -> list[sharing.Run]:
    """Returns the files of each run, or of the one that has `file`. Raises if there are none."""
    root = call.root
    found = sharing.find_runs(call, [] if call.jsonl else problems)
    if file:
        found = [run for run in found if file in (f.path for f in run[0].files)]
    if not found and call.jsonl:
        raise TrackingError(
            f"There is no metrics.jsonl at or under {root}; give the folder of your runs."
        )
    if found:
        return found
    for problem in problems:
        if "pip install" in problem.reason or (
            len(problems) == 1 and problem.path.suffix in (".wandb", ".db")
        ):
            raise TrackingError(str(problem))
    unread = ", ".join(os.path.relpath(problem.path, root) for problem in problems[:10])
    raise TrackingError(
        f"There are no checkpoints or logs that eelo reads at or under {root}"
        + (f" (not read: {unread})" if unread else "")
        + "; it reads .pt, .pth, .ckpt, .safetensors, .onnx, TensorBoard's events, metrics.csv, "
        "metrics.jsonl, and the runs of W&B, MLflow and Sacred; "
        "name others with --checkpoints '*.SUFFIX' or --logs NAME."
    )


def _import_runs(call: Call, dry_run: bool, progress: bool, file: Path | None = None) -> Report:
    problems, claimed = list[Problem](), set[Path]()
    # With no store there is nothing to recall, and a mistake should not make one.
    found = [] if layout.root().exists() else _find_runs(call, problems, file)
    with start_import(dry_run) as job:
        call.recall_imports(r for r in job.earlier if not (r.is_deleted and call.afresh))
        found = found or _find_runs(call, problems, file)
        job.report.problems += problems
        for group, saved in show_progress(found, "Imported", progress):
            with job.attempt(following.make_label(group, saved, call.root)):
                following.import_series(group, saved, call, job, claimed)
    # Several runs may share a faulty file, or lack the same extra.
    firsts: dict[object, Problem] = {}
    for problem in job.report.problems:
        firsts.setdefault(problem.reason if "pip install" in problem.reason else problem, problem)
    job.report.problems = list(firsts.values())
    return job.report


def folders(
    source: str | os.PathLike[str],
    *,
    description: str | None = None,
    params: Any = None,
    checkpoints: str = "*",
    logs: str | Sequence[str] | None = None,
    step_column: str | Sequence[str] | None = None,
    configs: str | Sequence[str] | None = None,
    one_run: bool = False,
    weights: str | None = None,
    strip: str | None = None,
    allow_pickle: bool = False,
    resumed: bool | None = None,
    afresh: bool = False,
    dry_run: bool = False,
    progress: bool = True,
) -> Report:
    """Imports each folder of checkpoints or logs, as one run.

    Checkpoints become snapshots in order of step, configs become params, and logs become `mean`
    channels. A later import adds only what is new, so it can follow a run that is still training.
    A folder that was trained in again, or has moved, becomes another run. A run remembers its
    `params`, `logs`, `step_column`, `configs`, `one_run`, `weights` and `strip`.
    docs/checkpoints.md lists the files and layouts that are read.

    Each run of W&B, MLflow or Sacred is one run, which is known by its id wherever it moves. It has
    the files in its folder, and those in a folder that is named by its id or name, or that one of
    its params names and that was written while it ran. A file beside the tracker's folder goes to
    the only run there, or else to the only one that was going when it was written. The tracker's
    params win over a config's, and a config above it counts only if `configs` names it.
    docs/migrations.md says what becomes of names, tags, steps and statuses.

    A checkpoint named as a `temp`, `tmp`, `optimizer`, `scheduler`, `scaler`, `rng`, `examples`,
    `replay`, `buffer` or `dataset` is ignored, unless `checkpoints` matches it and has such a word.
    Tensors that look like training examples are too; if they are weights, give `weights="."`. A
    counter that stands still while the files' names count on is not taken for the step. Snapshots
    with no step come last, by date. A snapshot's time is its file's, and its metadata has `file`,
    `step` and the checkpoint's other numbers.

    A .zip of Stable-Baselines3's gives its step, and the first of a run gives its algorithm,
    architecture and hyperparameters as params, with the `network` `sb3`. No pickle in it is loaded.
    Zips of different algorithms or architectures are different runs.

    Of two configs, the deeper wins, unless it is in a checkpoint's folder. In YAML,
    `${model.width}` is filled in, and `${oc.env:HOME}` is not. If two kinds of log have a channel,
    the second adds only earlier steps; a file that `logs` names gets its own, such as `val/loss`.
    Event files that were written at the same time are merged. Hidden folders other than `.hydra`,
    virtual environments and eelo's own runs are not searched, and links are followed.

    Args:
        source: A run's folder, or a folder with runs at any depth. It is only read.
        description: Text to select the runs by, such as `"old"`. None gives a new run its path from
            `source`'s own name down, and leaves the others as they are.
        params: Params for every run, as `runs.new_run` takes them, such as its `game` and
            `network`. None removes a param. A config's value that is displaced or removed is kept
            as `config_NAME`.
        checkpoints: A glob that chooses the checkpoints by name, such as `"actor_*"` or `"*.onnx"`.
            One with another suffix, such as `"*.model"`, reads those files with torch. Beside torch
            files, ONNX ones are read only if it chooses them alone, and they make a second run.
        logs: Globs of further logs, in CSV or JSON Lines, such as `"training.csv"`. They are added
            to those that a run remembers, and `""` forgets those. In a folder of several agents, a
            log whose path names none of them goes to those that `checkpoints` chooses, provided
            that the glob matches in only one folder.
        step_column: The column or key of a log's step, or several for logs that differ. A log with
            none of them is read by `step`, `iter` or the like. `""` says that it may have no step.
        configs: Globs of further configs, in JSON or YAML. They work as `logs` do. Of several in a
            folder above the runs, each run gets only the one that is named after it.
        one_run: Whether each folder's checkpoints are one agent's, even if their names or the
            shapes of their layers differ.
        weights: The key of the weights in a checkpoint that holds several state dicts, such as
            `"ema"` or `"agent.actor"`. A checkpoint that holds only one need not have it.
        strip: A prefix to take off the tensors' names, such as `"model."`. Tensors outside it are
            left out. `module.` and `_orig_mod.` always go. `""` forgets an earlier prefix.
        allow_pickle: Whether to read checkpoints that hold Python objects. That runs their code, so
            allow it only for files that you trust.
        resumed: What it means if a folder's config has changed, or its steps have gone back. True:
            its run was resumed. False: it was trained in again, and its new files are a new run.
            With None, a clear restart is a new run, and any other such folder fails.
        afresh: Whether a folder whose run is in the trash is imported as a new run.
        dry_run: Whether only to report what would be done.
        progress: Whether to show progress.

    Returns:
        What became of each run. A file that cannot be read is in `problems`, with the option that
        settles it, and the rest are imported.

    Raises:
        TrackingError: `source` holds no checkpoints or logs, or a glob matches none.

    Example:
        ```python
        from pathlib import Path

        import torch
        from tracking import migrations, storage

        Path("old/a").mkdir(parents=True)
        for step in (9, 10):
            torch.save(torch.nn.Linear(2, 2).state_dict(), f"old/a/step_{step}.pt")
        report = migrations.folders("old", description="old", params={"game": "connect_four"})
        print([about["step"] for about in storage.snapshots(report.changed[0]).values()])  # [9, 10]
        ```
    """
    texts = {"description": description, "weights": weights, "strip": strip}
    for argument, text in texts.items():
        if not isinstance(text, str | None):
            raise TrackingError(f"{argument} must be a string, not {text!r:.60}.")
    if not isinstance(checkpoints, str) or not Path(checkpoints).parts:
        raise TrackingError(f"checkpoints must be a glob such as '*.pt', not {checkpoints!r:.60}.")
    given = {
        options.LOGS: _list_texts("logs", logs),
        options.CONFIGS: _list_texts("configs", configs),
        options.STEP_COLUMNS: _list_texts("step_column", step_column),
    }
    reading = checkpoints, given, bool(one_run), _check_params(params), weights, strip, allow_pickle
    call = Call(resolve_folder(source), resumed, afresh, description, *reading)
    return _import_runs(call, dry_run, progress)


def jsonl(
    source: str | os.PathLike[str],
    *,
    step_key: str | None = None,
    time_key: str | None = None,
    type_key: str | None = None,
    resumes: bool = True,
    timezone: str = "UTC",
    resumed: bool | None = None,
    afresh: bool = False,
    dry_run: bool = False,
    progress: bool = True,
) -> Report:
    """Imports each folder that holds a `metrics.jsonl`, as one run, without its checkpoints.

    The run is the one that `folders` makes, and either call goes on with the other's runs.
    A `config` line gives the run's params, and each other number is a record in a `mean` channel. A
    file that goes back to an earlier step has resumed, and its abandoned records are hidden. A
    later import adds the lines that a file has gained. A folder that has moved is imported as
    another run.

    Nested objects give names such as `grad/norm`. Lists, and text that is no number, are left out
    and named in `problems`. A usual step key is passed over if it falls while another rises, and a
    key such as `time` if it may be a duration. With neither steps nor times, each type's lines are
    steps 1, 2, 3 and so on. A line with no time has that of the one before. Lines that repeat a
    step without going back are averaged. A line may have 10 million characters.

    Args:
        source: A folder to search, at any depth, or one `metrics.jsonl`. It is only read.
        step_key: The key of a line's step. None looks for `step`, `iter`, `epoch` and the like, and
            `""` uses no key. A run remembers the keys that were named for it.
        time_key: The key of a line's date, or of its seconds since the start. None looks for
            `timestamp` and the like, and `""` uses no key.
        type_key: The key that tells sorts of line apart, so that `loss` on a `val` line becomes
            `val/loss`. None looks for `type`, `split`, `phase` and `mode`, and `""` uses no key.
        resumes: Whether going back to an earlier step means that training resumed. If not, no
            record is hidden, and the run remembers that.
        timezone: The zone of timestamps that give none, such as `"Europe/London"`.
        resumed: What it means if a file has another config, or starts again, since it was last
            imported. It is as in `folders`.
        afresh: Whether to read runs that were imported before as if they were new, with this call's
            keys and timezone. Each keeps its name, and whatever has been added to it since. One
            that is in the trash is imported as a new run.
        dry_run: Whether only to report what would be done.
        progress: Whether to show progress.

    Returns:
        What became of each run, with the keys that were chosen in `notes`. One that cannot be
        imported is in `failed`, and the rest go on.

    Raises:
        TrackingError: There is no `metrics.jsonl` at or under `source`, or the timezone is unknown.
    """
    roles = {"step": step_key, "time": time_key, "type": type_key}
    named: dict[str, Any] = {role: key for role, key in roles.items() if key is not None}
    used = [key for key in named.values() if key != ""]
    if not all(isinstance(key, str) for key in used) or len(set(used)) < len(used):
        raise TrackingError(f"The step, time and type keys must be different names, not {used}.")
    named |= {} if resumes else {"resumes": False}
    keys.find_zone(timezone)
    given = Path(source).expanduser()
    is_file = given.name == "metrics.jsonl" and given.is_file()
    root = resolve_folder(given.parent if is_file else given)
    call = Call(root, resumed, afresh, jsonl=keys.Options((), named, timezone))
    return _import_runs(call, dry_run, progress, root / given.name if is_file else None)
