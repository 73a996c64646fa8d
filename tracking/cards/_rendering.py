"""Fills a card's template, and saves or uploads it. No other part of the tracker goes online."""

from __future__ import annotations

import hashlib
import io
import json
import numbers
import os
import re
import warnings
from pathlib import Path
from typing import Any

from .. import files, runs, storage
from .._errors import TrackingError
from .._store.edits import secret_records
from .._store.files import secret_files
from .._store.runs import catalog
from .._store.secrets import find_known
from .._store.snapshots import snapshot_files
from .._support import decoding, disk, escapes
from .._support.extras import import_extra
from . import _facts

FILE = "card.md"
MISSING = "not recorded"
_DEFAULT = Path(__file__).with_name("template.md")
_SEAL = "\n<!-- Made by `tracking card`: {} -->\n"
PathLike = str | os.PathLike[str]


class _Raw(str):
    """Text that is not to be escaped."""


def _escape_markdown(text: str) -> str:
    """Escapes all that could be markup, in a paragraph or in a table's cell."""
    text = escapes.make_printable(" ".join(text.split()))
    markup = r"([\\`*\[\]<>|~$&#!{}]|(?<![^\W_])_|_(?![^\W_])|:(?=/)|(?<=www)\.)"
    text = re.sub(markup, r"\\\1", text)
    return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+=](?![\d.])))", r"\1\\", text)


def _make_environment(missing: list[str]) -> Any:
    """Returns a Jinja2 sandbox that escapes values, and adds undefined names to `missing`."""
    jinja2 = import_extra("jinja2", "cards", "A model card")
    sandbox = import_extra("jinja2.sandbox", "cards", "A model card")

    class Absent(jinja2.ChainableUndefined):  # type: ignore[name-defined]
        def __str__(self) -> str:
            missing.append(str(self._undefined_name))
            return MISSING

        def __round__(self, _: int = 0) -> Any:
            return self

    def format_figure(value: Any, spec: str = "") -> Any:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return value
        return format(value, spec or ("," if isinstance(value, int) else ".4g"))

    environment = sandbox.ImmutableSandboxedEnvironment(
        undefined=Absent,
        finalize=lambda value: value if isinstance(value, _Raw) else _escape_markdown(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"figure": format_figure, "safe": _Raw}
    environment.filters["yaml"] = lambda value: _Raw(json.dumps(value, default=str))  # JSON is YAML
    return environment


def _add_seal(body: str) -> str:
    """Appends a comment with the body's checksum, by which `save` detects a card edited by hand."""
    return body + _SEAL.format(hashlib.sha256(body.encode()).hexdigest()[:16])


def render(run: str | int, snapshot: int = -1, *, template: PathLike | None = None) -> str:
    """Returns a snapshot's model card, without saving it.

    Every figure comes from the store. One that is missing reads `not recorded`, and brings a
    `CardWarning`, as does a snapshot with no rating.

    A metric is the last one logged at or before the snapshot's `step` or `n_samples`, or with
    neither, its time.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        snapshot: The snapshot's number. -1 is the newest.
        template: The path of a Jinja2 template; docs/sharing.md lists its variables. None uses the
            default card.

    Returns:
        The card as Markdown. Its last line is a comment with a checksum, by which `save` tells
        whether a saved card has been edited.

    Raises:
        NotFoundError: The run has no such snapshot.
        TrackingError: The template cannot be filled in.
    """
    missing: list[str] = []
    environment, source = _make_environment(missing), decoding.read(template or _DEFAULT)
    facts = _facts.gather(runs.resolve(run), snapshot)
    try:
        body = environment.from_string(source).render(facts)
    except Exception as error:  # a template can fail in any way that Python can
        line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
        cause = str(error).rstrip(".")
        raise TrackingError(f"Cannot fill in {template or _DEFAULT}{line}: {cause}.") from None
    if missing:
        names = ", ".join(dict.fromkeys(missing))
        warnings.warn(f"The store lacks {names}; the card says {MISSING!r}.", _facts.CardWarning, 2)
    return _add_seal(body)


def save(
    run: str | int,
    snapshot: int = -1,
    *,
    template: PathLike | None = None,
    output: PathLike | None = None,
    force: bool = False,
) -> Path:
    """Writes a snapshot's model card to a file.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        snapshot: The snapshot's number. -1 is the newest.
        template: The path of a Jinja2 template, as for `render`. None uses the default card.
        output: The file to write. None means `card.md` in the run's folder.
        force: Whether to replace a file that was written or edited by hand.

    Returns:
        The file's path.

    Raises:
        NotFoundError: The run has no such snapshot.
        TrackingError: The file was written or edited by hand and `force` is false, or the template
            cannot be filled in.
    """
    card = render(run, snapshot, template=template)
    path = files.path(run, FILE) if output is None else Path(output)
    saved = decoding.read(path) if path.exists() and not force else ""
    if saved.strip() and saved != _add_seal(saved.rpartition(_SEAL.partition("{")[0])[0]):
        raise TrackingError(
            f"{path} was written or edited by hand; move the edits to a --template, "
            "or replace it with --force."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    disk.write(path, card.encode())
    return path


def stale(
    run: str | int,
    snapshot: int = -1,
    *,
    template: PathLike | None = None,
    output: PathLike | None = None,
) -> bool:
    """Tells whether a saved model card is out of date.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        snapshot: The snapshot's number. -1 is the newest.
        template: The path of a Jinja2 template, as for `render`. None uses the default card.
        output: The saved card. None means `card.md` in the run's folder.

    Returns:
        True if the file is missing, or differs from what `save` would write now.
    """
    path = files.path(run, FILE) if output is None else Path(output)
    return not path.exists() or decoding.read(path) != render(run, snapshot, template=template)


def _encode_weights(run: str, idx: int) -> bytes:
    """Returns the bytes of `model.safetensors`: the snapshot's weights, or else its whole file."""
    import safetensors.torch

    if tensors := _facts.find_weights(storage.load_snapshot(run, idx)):
        return safetensors.torch.save(tensors, {"format": "pt"})
    data = snapshot_files.read_state(folder := catalog.find_folder(run), idx)
    secrets = secret_records.find_secrets(folder, find_known())
    if secret_files.state_holds_secret(io.BytesIO(data), secrets):
        raise TrackingError(
            f"The state of snapshot {idx} holds a secret, so nothing was pushed; "
            "save a snapshot without it, or with the weights under 'model'."
        )
    return data


def _fetch_objections(hub: Any, api: Any, card: str) -> str:
    """Returns what the Hub finds wrong with a card's front matter, such as its licence id.

    `ModelCard.validate` would do, but it sends no token, and older versions ignore `HF_ENDPOINT`.
    """
    response = hub.get_session().post(
        f"{api.endpoint}/api/validate-yaml",
        json={"content": card, "repoType": "model"},
        headers=hub.utils.build_hf_headers(),
    )
    if response.status_code == 400:
        return "; ".join(error["message"] for error in response.json()["errors"])
    hub.utils.hf_raise_for_status(response)
    return ""


def _shorten(cause: object, words: int) -> str:
    return " ".join(str(cause).split()[:words]).rstrip(".,")


def push(
    run: str | int,
    repo: str,
    snapshot: int = -1,
    *,
    template: PathLike | None = None,
    private: bool = True,
) -> str:
    """Uploads a snapshot's card and weights to the Hugging Face Hub, in one commit.

    The card is rendered afresh, and becomes `README.md`. `model.safetensors` holds the state dict
    that the snapshot has under `agent` or `model`, or else the tensors at the top of its state. Any
    other state is uploaded as it is stored. Log in first, with `hf auth login`.

    The Hub first checks the card's licence id and other metadata, and if it refuses them, no
    repository is made.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        repo: The model repository, such as `"me/hex-5"`. It is made if it is missing.
        snapshot: The snapshot's number. -1 is the newest.
        template: The path of a Jinja2 template, as for `render`. None uses the default card.
        private: Whether a new repository is made private. An existing one stays as it is.

    Returns:
        The URL of the commit.

    Raises:
        NotFoundError: The run has no such snapshot.
        TrackingError: The template or the upload fails, the Hub refuses the card's metadata, or a
            state that would be uploaded whole holds a secret.
    """
    hub, run = import_extra("huggingface_hub", "cards", "Pushing a card"), runs.resolve(run)
    idx = _facts.resolve_snapshot(run, snapshot)
    card = render(run, idx, template=template)
    contents = {"README.md": card.encode(), "model.safetensors": _encode_weights(run, idx)}
    try:
        api = hub.HfApi()
        if not (objections := _fetch_objections(hub, api, card)):
            return api.create_commit(
                api.create_repo(repo, private=private, exist_ok=True).repo_id,
                [hub.CommitOperationAdd(name, data) for name, data in contents.items()],
                commit_message=f"Snapshot {idx} of {run}",
            ).commit_url
    except Exception as error:  # its HTTP library, and so its errors, differ by version
        raise TrackingError(
            f"Could not push to {repo}: {_shorten(error, 50)}. "
            "Check the name, and log in with `hf auth login`."
        ) from error
    raise TrackingError(
        f"The Hub refuses the card's metadata, so nothing was pushed: {_shorten(objections, 20)}. "
        "Correct the template, or use runs.update to set the run's license to an id from "
        "https://huggingface.co/docs/hub/repositories-licenses."
    )
