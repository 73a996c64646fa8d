"""Writes some runs, with their games, to one file, and may then move them to the trash."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ... import runs
from ..._errors import NotFoundError, TrackingError
from ..._extension import extensions
from ..._store import codec, layout, planning
from ..._store.changes import is_same
from ..._store.edits import journal
from ..._store.runs import catalog, liveness, run_ids, stamps
from ..._support import disk
from ..._support.arguments import Selection, list_patterns
from .._cleaning import remove_dead_drafts
from .._run_files import CLEANED, is_growing, read_cleaned
from .._screening import Screen
from . import container, unpacking
from .container import Entry, Member
from .contents import Contents, Options, PackedRuns
from .unpacking import Digests


@dataclass
class Packed:
    """What `pack` did, or in a dry run would do.

    Attributes:
        path: The pack.
        runs: The names of the runs in it.
        size: The pack's size in bytes. It is 0 if a dry run would have written one.
        unpacked_size: What its files add up to, which `merge` compares with `max_bytes`.
        removed: The names of the runs that this call moved to the trash.
        notes: A message for each thing that was left out or hidden without being asked, and for
            each parent that the pack names but does not hold.
        problems: A message for each run that was to be removed and was not, which says why.
    """

    path: Path
    runs: list[str]
    size: int
    unpacked_size: int
    removed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def _resolve_target(file: str | os.PathLike[str], root: Path) -> Path:
    """Returns where the pack goes, after checking that it can go there."""
    path = Path(os.path.realpath(Path(file).expanduser()))
    if not path.parent.is_dir():
        raise TrackingError(f"There is no folder {path.parent} for the pack; make it first.")
    if path.exists() and not path.is_file():
        raise TrackingError(f"{path} is not a file; give the pack a name such as paper.tar.gz.")
    if any(path.is_relative_to(os.path.realpath(root / part)) for part in ("runs", "trash")):
        raise TrackingError(f"{path} is among the store's runs; put the pack somewhere else.")
    return path


def _read_pack(path: Path) -> tuple[Digests, int]:
    """Reads all of a pack, and returns its files' checksums and their total size."""
    with container.open_pack(path) as opened:
        return unpacking.inspect(opened), opened.size


def _select_runs(root: Path, selection: Selection, trashed: Collection[str]) -> list[str]:
    """Returns what a selection meant before these runs were moved to the trash, oldest first."""
    present = catalog.scan(root / "runs")
    deleted = catalog.scan(root / "trash") if trashed else {}
    gone = {name: info for name, info in deleted.items() if name in trashed}
    everyone = sorted(both := present | gone, key=lambda name: catalog.parse_created(both[name]))
    chosen = list[str]()
    for pattern in list_patterns(selection):
        if type(pattern) is int and -len(everyone) <= pattern < len(everyone):
            chosen.append(everyone[pattern])
            continue
        earlier = []
        with suppress(TrackingError):
            earlier = catalog.select_runs(root / "trash", pattern, gone) if gone else []
        chosen += (earlier := [name for name in earlier if name in gone])
        try:
            chosen += catalog.select_runs(root / "runs", pattern, present)
        except NotFoundError:
            if not earlier:
                raise
    places = {name: place for place, name in enumerate(everyone)}
    return sorted(set(chosen), key=lambda name: (places.get(name, -1), name))


def _refuse_running(folders: list[Path]) -> None:
    for folder in folders:
        if liveness.status(folder) == "running":
            raise TrackingError(f"Run {folder.name} is running; stop it, or leave it out.")


def _is_kept(entry: Entry, digest: str, member: Member) -> bool:
    """Tells whether a file of the new pack has all that its namesake in the earlier one has."""
    name = Path(*entry.name.split("/")[2:])
    if name == Path(layout.INFO):
        infos = map(codec.load_record, (b"".join(entry.blocks), member.read()))
        old, new = ((info, info.pop(stamps.KEY, {})) for info in infos)
        is_one_run = run_ids.read_id(old[0]) == run_ids.read_id(new[0])
        return is_one_run and is_same(stamps.InfoMerge(new, old).info, new[0])
    if member.sha256:
        return member.sha256 == digest
    return not is_growing(name) or member.digest(entry.size) == digest


def _refuse_losses(path: Path, earlier: Digests, members: Sequence[Member]) -> None:
    """Raises unless the new `members` hold the earlier pack's runs, edits, records and games."""
    if not earlier:
        return
    new = {member.name: member for member in members}
    with container.open_pack(path) as pack:
        for entry in pack.read_entries():
            if entry.name == layout.MARKER or entry.name.endswith(".absent"):
                continue
            if entry.name not in new:
                held = "games, and" if entry.name == extensions.LEDGER else f"{entry.name}, which"
                raise TrackingError(
                    f"{path} holds {held} the new pack would not; give another name."
                )
            if entry.name != extensions.LEDGER:
                digest = earlier[entry.name.split("/")[1]][entry.name]
                if not _is_kept(entry, digest, new[entry.name]):
                    raise TrackingError(
                        f"{path} holds another {entry.name}, which the new pack would lose; "
                        "merge that pack first, or give another name."
                    )


def _write(
    path: Path, folders: list[Path], earlier: Digests, options: Options, drafts: Path
) -> tuple[Packed, Digests]:
    """Writes a pack and reads it back. Only then does it replace the `earlier` one."""
    root, names = layout.root(), [folder.name for folder in folders]
    packed, members, notes = PackedRuns(root, folders), list[Member](), list[str]()
    screen = Screen(drafts, keeps_notes=options.remove)
    for folder in folders:
        had = earlier.get(folder.name)
        if had and f"runs/{folder.name}/{CLEANED}" not in had and read_cleaned(folder):
            raise TrackingError(
                f"{path} holds run {folder.name} whole, and this store has a cleaned copy; "
                "merge that pack first, or give another name."
            )
        contents = Contents(folder, packed, options)
        if not options.private:
            contents.clean(screen)
        notes += contents.notes
        members += contents.files.values()
    with disk.scratch(drafts.parent) as games, ExitStack() as stack:
        notes += packed.write_ledger(games)
        if games.exists():
            os.utime(games, ns=(0, 0))
            members.append(Member(extensions.LEDGER, str(games), games.stat().st_size))
        _refuse_losses(path, earlier, members)
        notes += [
            f"Run {folder.name} names its parent {parent}, which is not in the pack"
            for folder in folders
            if (parent := catalog.read(folder)["parent"]) and parent not in names
        ]
        notes += [
            f"Run {run} is packed with its deleted channel {name!r}, so that it can be restored"
            for run in names
            for name in journal.find_deleted_channels(root / "runs" / run)
        ]
        if options.dry_run:
            return Packed(path, names, 0, container.add_up(members), notes=notes), {}
        draft = stack.enter_context(disk.replace_atomically(path))
        container.write(draft, names, members, 0o600 if options.private else 0o666)
        del members
        try:
            digests, unpacked_size = _read_pack(draft)
        except TrackingError as error:
            raise type(error)(str(error).replace(str(draft), str(path))) from None
        _refuse_running(folders)
    return Packed(path, names, path.stat().st_size, unpacked_size, notes=notes), digests


def _remove(folders: list[Path], digests: Digests, report: Packed, options: Options) -> None:
    """Moves each run to the trash, if the pack holds it as it is now, with nothing hidden."""
    from ...jobs import _deleted_runs

    root = layout.root()
    descriptor = os.open(report.path.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)  # or a power cut could keep the removal and lose the pack
    finally:
        os.close(descriptor)
    places = ([root / part / name for part in ("runs", "trash")] for name in digests)
    packed = PackedRuns(root, [kept if kept.exists() else deleted for kept, deleted in places])
    notes = dict.fromkeys(report.notes)
    for folder in folders:
        try:
            contents = Contents(folder, packed, options)
            now = {m.name: m.sha256 or m.digest(m.size) for m in contents.files.values()}
            if now != digests[folder.name]:
                raise TrackingError(
                    f"it differs from its copy in {report.path}; pack it to another file."
                )
            if not options.dry_run:
                _deleted_runs.mark_packed(folder.name)
                runs.delete(folder.name)
        except (TrackingError, OSError) as error:
            report.problems.append(f"Run {folder.name} was not removed: {error}")
        else:
            report.removed.append(folder.name)
            if contents.notes:
                only = f"What was left out of run {folder.name} is now only in the trash"
                notes |= dict.fromkeys([*contents.notes, only])
    report.notes = list(notes)


def pack(
    selection: Selection,
    file: str | os.PathLike[str],
    *,
    snapshots: bool = True,
    source: bool = True,
    remove: bool = False,
    private: bool = False,
    dry_run: bool = False,
) -> Packed:
    """Writes runs and their games to one checksummed file, which `merge` brings into any store.

    The pack has the runs' games with each other, and with the ladder and other players that are no
    run's snapshot. It has no games of any other run. It is read back before it gets its name, and
    it replaces an existing file only if that is a pack whose contents it holds too.
    Unless it is `private`, secrets are hidden in it, and untracked notes are left out of its
    source. docs/sharing.md has the details.

    It also has the games among those other players that the ratings rest on, the kept games,
    forfeits and books, and deleted channels. Text that a migration deleted is hidden, unless
    `remove` or `private` is given. Stored ratings were fitted to all the store's games, and files
    under `conflicts/` and `edits/` may mention other runs. Of weights, only the header is searched
    for secrets.

    Args:
        selection: The runs to pack: a selection, as `runs.select` takes it.
        file: Where to write the pack, which is a gzipped tar.
        snapshots: Whether to include the snapshots' weights and the latest state. Their metadata
            and ratings are packed either way.
        source: Whether to include each run's archive of its source.
        remove: Whether then to move each run to the trash, if it has not changed since. The ledger
            keeps its games. After a kill, the same call removes the rest and keeps the pack.
            The pack then keeps untracked notes, and a run with a secret needs `private`.
        private: Whether to pack the runs whole, secrets included, in a file that only you can read.
        dry_run: Whether only to report what would be packed, hidden and removed.

    Returns:
        The pack's runs and size, what was left out, and which runs were removed.

    Raises:
        DamagedError: A run's info or one of its snapshots is damaged.
        TrackingError: A run is running, `file` holds something that would be lost, or `remove` is
            asked for with the snapshots, the source or a secret left out.

    Example:
        ```python
        from tracking import maintenance, runs

        run = runs.new_run(description="main/7")
        maintenance.pack("main/7", "paper.tar.gz", remove=True)
        assert maintenance.merge("paper.tar.gz").added == [run]
        ```
    """
    planning.refuse_writing()
    if remove and not (snapshots and source):
        raise TrackingError(
            "A pack without snapshots or source cannot bring its runs back whole; "
            "pack everything, or pack without removing and then use `tracking rm`."
        )
    options = Options(snapshots, source, remove, private, dry_run)
    path = _resolve_target(file, root := layout.root())
    extensions.require_for(root)
    try:
        digests, unpacked_size = _read_pack(path) if path.exists() else ({}, 0)
    except extensions.NoExtensionError:
        raise
    except TrackingError:
        raise TrackingError(
            f"{path} exists, and is no pack that this eelo reads; delete it, or give another name."
        ) from None
    gone = {name for name in digests if remove and not (root / "runs" / name).exists()}
    names = _select_runs(root, selection, gone)
    folders = [root / "runs" / name for name in names if name not in gone]
    _refuse_running(folders)
    if gone and digests.keys() >= set(names):  # an earlier call had begun to remove them
        held = [*names, *sorted(digests.keys() - set(names))]
        report = Packed(path, held, path.stat().st_size, unpacked_size)
    else:
        home = Path(tempfile.gettempdir()) if dry_run else path.parent
        remove_dead_drafts(home)
        with disk.scratch(home) as drafts:
            report, digests = _write(path, folders, digests, options, drafts)
    if remove and digests:
        _remove(folders, digests, report, options)
    elif remove:
        report.removed = [folder.name for folder in folders]
    return report
