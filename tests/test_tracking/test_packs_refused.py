import random
import shutil
import tarfile

import pytest
from packing import fill, forge, ledger, members, rows, store

from arena._ledger.schema import SCHEMA
from tracking import DamagedError, TrackingError, maintenance

LEDGER = "ledger.sqlite"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    with store(folder / "store"):
        return maintenance.pack(fill(), folder / "pack.tar.gz")


@pytest.fixture
def refuses(tmp_path):
    """Merges the pack `tmp_path/bad`, and checks that nothing at all was made."""

    def merge(complaint, **options):
        with pytest.raises(TrackingError, match=complaint) as caught:
            maintenance.merge(tmp_path / "bad", **options)
        assert "\n" not in str(caught.value) and [p.name for p in tmp_path.iterdir()] == ["bad"]
        return caught.type

    return merge


def test_a_pack_written_from_the_docs_merges(made, tmp_path):
    assert maintenance.merge(forge(tmp_path / "good", members(made.path))).added == made.runs


def test_any_cut_change_or_addition_is_refused(made, tmp_path, refuses):
    data = made.path.read_bytes()
    places = [*range(12), *random.Random(0).sample(range(len(data)), 150), len(data) - 1]
    for at in [*places, len(data) - 2071]:
        for bad in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            (tmp_path / "bad").write_bytes(bad)
            refuses("damaged|has format")
    (tmp_path / "bad").write_bytes(data + b"\0")
    assert refuses("cut short or altered") is DamagedError


def test_a_tar_that_ends_inside_a_file_is_refused(made, tmp_path, refuses):
    header, files = tarfile.TarInfo(f"runs/{made.runs[0]}/z"), members(made.path)
    header.size = 100_000
    forge(tmp_path / "bad", files, [header], bytes=made.unpacked_size + header.size)
    assert refuses("unexpected end of data") is DamagedError


@pytest.mark.parametrize("part", ["pack", "store", "run", "ledger"])
def test_a_newer_format_is_refused(made, tmp_path, refuses, part):
    files, info = members(made.path), f"runs/{made.runs[0]}/run.json"
    files |= {
        "store": {"eelo-store.json": b'{"format": 2}'},
        "run": {info: files[info].replace(b'"_format": 1', b'"_format": 2')},
        "ledger": {LEDGER: ledger("PRAGMA user_version = 3")},
    }.get(part, {})
    forge(tmp_path / "bad", files, format=1 + (part == "pack"))
    refuses(f"has format {2 + (part == 'ledger')}, .* upgrade eelo")


@pytest.mark.parametrize(
    ("name", "kind", "complaint"),
    [
        ("../escaped", tarfile.REGTYPE, "no path"),
        ("{tmp}/escaped", tarfile.REGTYPE, "no path"),
        ("runs/{run}/z/../../../../escaped", tarfile.REGTYPE, "no path"),
        ("trash/x/run.json", tarfile.REGTYPE, "no path"),
        ("runs/{run}/" + "z" * 256, tarfile.REGTYPE, "no path"),
        ("runs/zzz/run.json/x", tarfile.REGTYPE, "does not list"),
        ("runs/{run}/run.json", tarfile.REGTYPE, "repeated"),
        ("{last}/inside", tarfile.REGTYPE, "repeated"),
        ("runs/{run}/z", tarfile.SYMTYPE, "not a plain file"),
        ("runs/{run}/z", tarfile.LNKTYPE, "not a plain file"),
        ("runs/{run}/z", tarfile.FIFOTYPE, "not a plain file"),
    ],
    ids=lambda value: value[:30],
)
def test_an_entry_that_no_run_has_is_refused(made, tmp_path, refuses, name, kind, complaint):
    files = members(made.path)
    header = tarfile.TarInfo(name.format(run=made.runs[0], tmp=tmp_path, last=list(files)[-2]))
    header.type, header.linkname = kind, "../../.."
    forge(tmp_path / "bad", files, [header])
    refuses(complaint)


@pytest.mark.parametrize("name", ["run.json", "snapshots/000000.safetensors"])
def test_a_run_that_lacks_a_part_or_has_a_wrong_one_is_refused(made, tmp_path, refuses, name):
    files = members(made.path)
    forge(tmp_path / "bad", files | {f"runs/{made.runs[0]}/{name}": b"[]"})
    refuses(name)
    del files[f"runs/{made.runs[0]}/{name}"]
    forge(tmp_path / "bad", files)
    refuses(name)


def test_sizes_are_held_to_the_limit_the_disk_and_the_manifest(made, tmp_path, refuses):
    shutil.copy(made.path, tmp_path / "bad")
    refuses("over the limit", max_bytes=made.unpacked_size - 1)
    refuses("max_bytes must be a whole number", max_bytes="1GB")
    forge(tmp_path / "bad", files := members(made.path), bytes=2**62)
    refuses("free; make room")
    bomb = files | {f"runs/{made.runs[0]}/zeros": bytes(2_000_000)}
    forge(tmp_path / "bad", bomb, bytes=made.unpacked_size)
    refuses("more than it says", max_bytes=made.unpacked_size)
    header = tarfile.TarInfo(f"runs/{made.runs[0]}/z")
    header.pax_headers = {"comment": "x" * 2_000_000}
    forge(tmp_path / "bad", files, [header])
    refuses("more than it says")


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE TABLE more (x)",
        "CREATE TRIGGER t AFTER INSERT ON names BEGIN DELETE FROM results; END",
        "DROP TABLE books; CREATE VIEW books AS SELECT 'a' AS rules, '[]' AS openings",
        "ALTER TABLE books ADD COLUMN x AS (1)",
        "INSERT INTO results VALUES ('r', 'a', 'b', 0, 0, 2, 5, 0, 0, 9, NULL)",
    ],
)
def test_a_ledger_that_eelo_would_not_write_is_refused(made, tmp_path, refuses, statement):
    forge(tmp_path / "bad", members(made.path) | {LEDGER: ledger(statement)})
    refuses("its ledger")


def test_a_new_ledger_gets_eelos_schema_and_not_the_packs(made, tmp_path, root):
    odd = [text.replace("name TEXT", "name TEXT CHECK (name = 'a')") for text in SCHEMA]
    theirs = ledger("INSERT INTO names VALUES ('1', 'a')", schema=odd)
    maintenance.merge(forge(tmp_path / "odd", members(made.path) | {LEDGER: theirs}))
    ours, query = (root / LEDGER).read_bytes(), "SELECT sql FROM sqlite_master"
    assert rows(ours, query) == rows(ledger(), query) != rows(theirs, query)
    assert rows(ours, "SELECT * FROM names") == [("1", "a")]
