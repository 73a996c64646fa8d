import datetime
import json

import pytest
from commanding import read_refusal, run_command
from repos import contents

from tracking import TrackingError, files, maintenance, runs, stats


def deleted(root, days):
    run = runs.new_run(description=f"old/{days}")
    runs.delete(run)
    then = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=days)
    (root / "trash" / run / ".deleted").write_text(then.isoformat())
    return run


def test_the_trash_is_emptied_by_the_time_of_deletion(root):
    old, recent, kept = deleted(root, 40), deleted(root, 2), runs.new_run()
    size = sum(path.stat().st_size for path in (root / "trash" / old).iterdir())
    assert maintenance.empty_trash("30d", dry_run=True) == {old: size}
    assert maintenance.empty_trash("30 days") == {old: size}
    assert [path.name for path in (root / "trash").iterdir()] == [recent]
    assert list(maintenance.empty_trash(0)) == [recent]
    assert runs.select("*") == [kept]


def test_a_run_that_an_earlier_release_deleted_is_aged_from_its_move(root):
    run = deleted(root, 40)
    (root / "trash" / run / ".deleted").unlink()
    assert maintenance.empty_trash("1h") == {}


@pytest.mark.parametrize("age", [30, "30", "3m", "3M", "-1d", "soon", "nat", None, False, ""])
def test_an_unclear_age_removes_nothing(root, age):
    run = deleted(root, 400)
    with pytest.raises(TrackingError, match="30days"):
        maintenance.empty_trash(age)
    assert runs.restore("old/400") == run


def test_usage_accounts_for_every_byte(root):
    small, large, _ = runs.new_run(), runs.new_run(), deleted(root, 1)
    files.path(large, "logs").mkdir()
    files.path(large, "logs/a.log").write_bytes(b"x" * 50_000)
    with stats.to_run(small):
        stats.mean("loss", 1)
    table = maintenance.usage()
    assert list(table.index) == [large, small, "trash"]
    assert table.at[large, "logs"] == 50_000 and table.at[small, "stats"] > 0
    inside = [path for path in root.glob("*/**/*") if path.is_file()]
    assert table["total"].sum() == sum(path.stat().st_size for path in inside)
    assert list(maintenance.usage(small).index) == [small]


def test_restore_undoes_rm(root):
    def tracking(*words):
        return run_command("tracking", *words).stdout

    pair = [runs.new_run(description="demo/5") for _ in range(2)]
    other, before = runs.new_run(description="demo/7"), contents(root)
    assert tracking("rm", "demo/5", "--dry-run").count("Would move") == 2
    assert contents(root) == before
    tracking("rm", "demo/*")
    listed = json.loads(tracking("ls", "--trash", "demo/5", "--format", "json"))
    assert [row["run"] for row in listed] == pair
    assert tracking("restore", "demo/5", "--dry-run").count("Would restore") == 2
    tracking("restore", "demo/5")
    assert runs.select("*") == pair
    assert "'demo/7'" in read_refusal("tracking", "restore", "demo/5")
    *_, trash, total = tracking("du").splitlines()
    assert total.startswith("total") and total.endswith("kB")
    assert tracking("empty-trash", "--older-than", "0").startswith(f"Removed {other}\n1 run, ")


@pytest.mark.parametrize("selection", [-1, 0, "main"])
def test_restoring_takes_the_copy_that_was_deleted_last(tmp_path, selection):
    run = runs.new_run(description="main")
    maintenance.pack(run, tmp_path / "p.tar.gz", remove=True)
    maintenance.merge(tmp_path / "p.tar.gz")
    runs.tag(run, add=["final"])
    runs.delete(run)
    assert runs.restore(selection) == run and runs.info(run)["tags"] == ["final"]


def test_two_formats_share_a_folder_and_its_files(tmp_path):
    files.add(run := runs.new_run(), "a.txt", "text")
    other, out = runs.new_run(), tmp_path / "out"
    pytest.importorskip("pyarrow")
    maintenance.export(run, out, "parquet")
    maintenance.export(run, out, "csv")
    maintenance.export(other, out, "csv")
    assert [path.read_text() for path in out.glob("files/**/*.txt")] == ["text"]


def test_a_list_in_a_selection_needs_no_quotes():
    made = [runs.new_run(params={"net": net}) for net in ("fc", "resnet", 7)]
    assert runs.select("net=[fc, 7]") == [made[0], made[2]]
