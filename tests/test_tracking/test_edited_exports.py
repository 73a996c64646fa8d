import json
import os

import pytest

from tracking import TrackingError, files, maintenance, runs


@pytest.mark.parametrize("names_only", [False, True])
@pytest.mark.parametrize("pattern", ["runs.csv", "files/*/*"])
def test_an_export_is_replaced_unless_it_was_edited(tmp_path, names_only, pattern):
    def export(selection):
        maintenance.export(selection, folder, format="csv")
        if names_only:  # as earlier releases wrote it
            listing.write_text(json.dumps(list(json.loads(listing.read_text()))))

    folder, listing = tmp_path / "out", tmp_path / "out" / ".eelo-export-csv.json"
    files.add(first := runs.new_run(), "a.txt", "text")
    export(first)
    second = runs.new_run()
    export("*")
    assert second in (folder / "runs.csv").read_text()

    (edited,) = folder.glob(pattern)
    edited.write_text("my edit")
    if names_only:
        os.utime(edited, (later := listing.stat().st_mtime + 1, later))
    before = {path: path.read_bytes() for path in folder.rglob("*.*") if path.is_file()}
    with pytest.raises(TrackingError, match=f"{edited.name} has changed since it was exported"):
        export(second)
    assert before == {path: path.read_bytes() for path in folder.rglob("*.*") if path.is_file()}

    edited.unlink()
    export(second)
    assert first not in (folder / "runs.csv").read_text()


def test_one_format_does_not_replace_an_edited_file_of_another(tmp_path):
    pytest.importorskip("pyarrow")
    files.add(runs.new_run(), "a.txt", "text")
    maintenance.export("*", tmp_path / "out", format="csv")
    (edited,) = tmp_path.glob("out/files/*/*")
    edited.write_text("my edit")
    with pytest.raises(TrackingError, match="has changed since"):
        maintenance.export("*", tmp_path / "out", format="parquet")
    assert edited.read_text() == "my edit"
