"""`migrations.folders`: checks its options, finds the runs, and imports each."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...._errors import TrackingError
from ...._store import codec, layout
from ...._store.secrets import redaction
from ...._support.params import simplified
from ..._reports import Problem, Report, each, importing, source_folder
from . import identity, options, sharing
from .following import import_series
from .updates import Call


def _checked_params(params: Any) -> dict[str, Any]:
    if not isinstance(params := simplified(params) or {}, Mapping):
        raise TrackingError(f"params must be a dict, not a {type(params).__name__}.")
    if not all(isinstance(name, str) for name in params):
        raise TrackingError("The names of params must be strings.")
    return codec.loads(codec.dumps(params, "params", max_bytes=redaction.MAX_BYTES // 4))


def _once_each(problems: list[Problem]) -> list[Problem]:
    """Drops repeats: of a file that several runs share, and of the advice to install an extra."""
    firsts: dict[object, Problem] = {}
    for problem in problems:
        firsts.setdefault(problem.reason if "pip install" in problem.reason else problem, problem)
    return list(firsts.values())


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
    docs/folders.md lists the files and layouts that are read.

    Args:
        source: A run's folder, or a folder with runs at any depth. It is only read.
        description: Text to select the runs by, such as `"old"`. None gives a new run its path from
            `source`'s own name down, and leaves the others as they are.
        params: Params for every run, as `runs.new_run` takes them, such as its `game` and
            `network`. None removes a param. A config's value that is displaced or removed is kept
            as `config_NAME`.
        checkpoints: A glob that chooses the checkpoints by name, such as `"actor_*"` or `"*.onnx"`.
            One with another suffix, such as `"*.model"`, reads those files with torch.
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
    root, problems = source_folder(source), list[Problem]()
    given = {
        options.LOGS: options.list_texts("logs", logs),
        options.CONFIGS: options.list_texts("configs", configs),
        options.STEP_COLUMNS: options.list_texts("step_column", step_column),
    }
    choice = options.Choice(checkpoints, given, bool(one_run))
    call = Call(
        root,
        description,
        _checked_params(params),
        weights,
        strip,
        allow_pickle,
        resumed,
        afresh,
        choice,
    )
    choice.recall_imports(layout.root(), deleted_too=not afresh)
    if not (found := sharing.find_runs(root, choice, problems)):
        unread = ", ".join(os.path.relpath(problem.path, root) for problem in problems[:10])
        raise TrackingError(
            f"There are no checkpoints or logs that eelo reads at or under {root}"
            + (f" (not read: {unread})" if unread else "")
            + "; it reads .pt, .pth, .ckpt, .safetensors, .onnx, TensorBoard's events, metrics.csv "
            "and metrics.jsonl; name others with --checkpoints '*.SUFFIX' or --logs NAME."
        )
    with importing(dry_run) as job:
        job.report.problems += problems
        claimed = set[Path]()
        for group, saved in each(found, "Imported", progress):
            with job.attempt(identity.make_label(group, saved, root)):
                import_series(group, saved, call, job, claimed)
    job.report.problems = _once_each(job.report.problems)
    return job.report
