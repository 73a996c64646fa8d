"""Uploads a card and its weights. Nothing else in eelo's tracker uses the network."""

from __future__ import annotations

import io
from typing import Any

from .. import runs, storage
from .._errors import TrackingError
from .._store.edits import secret_records
from .._store.files import secret_files
from .._store.runs import catalog
from .._store.secrets import find_known
from .._store.snapshots import snapshot_files
from .._support.extras import import_extra
from . import _facts, _rendering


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
    template: _rendering.PathLike | None = None,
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
    card = _rendering.render(run, idx, template=template)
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
