"""Finds the files of a working tree or a commit, and packs those that may be kept."""

from __future__ import annotations

import gzip
import io
import os
import re
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from ..._errors import TrackingError
from ..._support import disk
from .. import layout
from ..runs import provenance
from . import file_kinds

STORE = "a store"
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----(\\n|\s)+[\w:+/ ,-]{20}")
_NOT_SOURCE = ("__pycache__", "node_modules", "site-packages")


@dataclass(frozen=True)
class Entry:
    """A file or link that may go into an archive. `read` returns a file's bytes."""

    name: str
    size: int = 0
    mode: int = 0o644
    mtime: int = 0
    read: Callable[[], bytes] = bytes
    link: str | None = None
    left_out: str | None = None  # why it cannot be kept, if that is known without reading it
    tracked: bool = False  # whether git is known to track it


def _run_git(repo: Any, *args: str, fine: tuple[int, ...] = (0,)) -> bytes:
    """Returns a git command's output, or raises with git's reason if its status is not `fine`."""
    status, output, complaint = repo.git.execute(
        [repo.git.GIT_PYTHON_GIT_EXECUTABLE, *args],
        with_extended_output=True,
        with_exceptions=False,
        stdout_as_string=False,
    )
    if status not in fine:
        cause = provenance.explain_distrust(complaint) or f"git says: {' '.join(complaint.split())}"
        raise TrackingError(f"Cannot read {repo.working_dir}, since {cause}")
    return output


def find_repository(folder: Path) -> Any:
    """Returns the git repository that holds a folder, or None. It raises if git refuses it."""
    try:
        import git
    except ImportError:  # which is also how GitPython says that git is not installed
        return None
    try:
        repo = git.Repo(folder, search_parent_directories=True, expand_vars=False)
    except (git.InvalidGitRepositoryError, git.NoSuchPathError):
        return None
    _run_git(repo, "rev-parse", "--git-dir")  # GitPython opens a repository that git would not
    return repo


def _list_in_git(top: Path) -> Iterator[tuple[str, bool]]:
    """Yields the files that git does not ignore, in submodules too, and whether it tracks each."""
    import git

    try:
        with git.Repo(top, expand_vars=False) as repo:
            listing = _run_git(repo, "ls-files", "-z", "-t", "-c", "-o", "--exclude-standard")
    except git.GitError as error:
        raise TrackingError(f"git cannot list {top}: {' '.join(str(error).split())}") from None
    found = {os.fsdecode(x[2:]).rstrip("/"): x[:1] != b"?" for x in listing.split(b"\0") if x}
    for name, tracked in sorted(found.items()):
        if (top / name / ".git").exists() and not (top / name).is_symlink():  # a submodule
            yield from ((f"{name}/{inner}", known) for inner, known in _list_in_git(top / name))
        else:
            yield name, tracked


def _walk_folder(top: Path) -> Iterator[str]:
    """Yields the files under a folder outside git, and the folders that it does not enter."""
    for folder, inner, names in os.walk(top):
        here = Path(folder)
        for name in sorted(inner):
            path = here / name
            marked = any((path / mark).exists() for mark in ("pyvenv.cfg", layout.MARKER))
            if name.startswith(".") or name in _NOT_SOURCE or marked or path.is_symlink():
                inner.remove(name)
                names.append(name)
        inner.sort()
        yield from ((here / name).relative_to(top).as_posix() for name in sorted(names))


def find_top(folder: Path) -> tuple[Path, bool]:
    """Returns the folder that an archive would start at, and whether that is a git working tree."""
    repo = find_repository(folder)
    if not repo or repo.bare:
        return folder, False
    # A repository of dotfiles ignores a project that lies under it.
    ignored = not folder.samefile(repo.working_tree_dir) and _run_git(
        repo, "check-ignore", "--", str(folder.resolve()), fine=(0, 1)
    )
    return (folder, False) if ignored else (Path(repo.working_tree_dir), True)


def list_working_tree(folder: Path, store: Path) -> Iterator[Entry]:
    """Yields a git working tree's files that are not ignored, or else a plain folder's."""
    top, repo = find_top(folder)
    if not repo and top.resolve() in (Path.home(), Path(top.anchor)):
        raise TrackingError(f"{top} is no project's folder; name the one to archive.")
    stores: dict[Path, bool] = {top: False}

    def in_store(path: Path) -> bool:
        if path not in stores:
            stores[path] = in_store(path.parent) or (path / layout.MARKER).exists()
        return stores[path]

    store_parts = ("runs", "trash", layout.JOBS, layout.MARKER, "ledger.sqlite")
    own = store_parts if top.samefile(store) else ()
    listed = _list_in_git(top) if repo else ((name, False) for name in _walk_folder(top))
    for name, tracked in listed:
        path, parts = top / name, PurePosixPath(name).parts
        if in_store(path) or parts[0] in own:
            inside = (Path(*parts[: i + 1]) for i in range(len(parts)))
            yield Entry(str(next(p for p in inside if own or in_store(top / p))), left_out=STORE)
            continue
        try:
            info = path.lstat()
        except (FileNotFoundError, NotADirectoryError):  # tracked, but deleted
            continue
        if stat.S_ISLNK(info.st_mode):
            yield Entry(name, link=os.readlink(path), tracked=tracked)
        elif stat.S_ISREG(info.st_mode):
            mtime = int(info.st_mtime)
            yield Entry(name, info.st_size, info.st_mode, mtime, path.read_bytes, tracked=tracked)
        elif path.name not in (".git", *_NOT_SOURCE):
            yield Entry(name, left_out="not source")


def list_commit(commit: Any) -> Iterator[Entry]:
    """Yields a commit's files straight from git's objects, so that no checkout is touched."""
    for item in commit.tree.traverse(branch_first=False):
        if item.type == "submodule":
            yield Entry(item.path, left_out="a submodule")
        elif stat.S_ISLNK(item.mode):
            yield Entry(item.path, link=os.fsdecode(item.data_stream.read()))
        elif item.type == "blob":
            read = partial(lambda blob: blob.data_stream.read(), item)
            yield Entry(item.path, item.size, item.mode, commit.committed_date, read)


def why_secret(name: str, data: bytes, secrets: Sequence[str]) -> str | None:
    if file_kinds.is_key_file(name):
        return "a key or .env file"
    if _PRIVATE_KEY.search(data) or any(os.fsencode(secret) in data for secret in secrets):
        return "holds a secret"
    return None


def pack(
    entries: Iterable[Entry],
    target: Path,
    secrets: Sequence[str],
    max_bytes: float,
    max_total: float,
) -> tuple[list[tuple[str, bool]], dict[str, str]]:
    """Writes a .tar.gz. Returns its names, with whether git tracks each, and what was left out."""
    kept, left_out, total = [], {}, 0
    with (
        disk.replace_atomically(target) as draft,
        open(draft, "wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w") as tar,
    ):
        for entry in entries:
            reason, data = entry.left_out, b""
            if not reason and entry.size > max_bytes:
                reason = f"over {max_bytes:,.0f} bytes"
            try:
                reason = reason or why_secret(entry.name, data := entry.read(), secrets)
            except (FileNotFoundError, PermissionError) as error:
                reason = error.strerror
            if reason:
                left_out[entry.name] = reason
                continue
            total += tarfile.BLOCKSIZE + len(data)
            if total > max_total:
                raise TrackingError(
                    f"The source is over {max_total:,.0f} bytes; "
                    "have git ignore its data, or raise max_total_bytes."
                )
            member = tarfile.TarInfo(entry.name)
            member.size, member.mtime = len(data), entry.mtime
            member.mode = 0o755 if entry.mode & 0o100 else 0o644
            if entry.link is not None:
                member.type, member.linkname = tarfile.SYMTYPE, entry.link
            tar.addfile(member, io.BytesIO(data))
            kept.append((entry.name, entry.tracked))
    return kept, left_out
