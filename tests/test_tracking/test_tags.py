import json

import pytest
from repos import contents

from tracking import NotFoundError, TrackingError, runs, stats
from tracking._cli import app

pytestmark = pytest.mark.usefixtures("quick_runs")

ODD = "<b>$x$ =1+1 [a] é\x1b"


@pytest.fixture
def trio():
    made = [
        runs.new_run(description=d, params={"lr": lr})
        for d, lr in zip("aab", (3, 1, 2), strict=True)
    ]
    for run, loss in zip(made[:2], (0.5, 0.25), strict=True):
        with stats.to_run(run):
            stats.mean("loss", 9, step=0)
            stats.mean("loss", loss, step=1)
    return made


@pytest.fixture
def tracking(capsys):
    def run(*words):
        assert not app(words, standalone_mode=False)
        return capsys.readouterr().out

    return run


def test_tags_are_added_removed_and_renamed(trio, root):
    first, second, third = trio
    before = contents(root)
    assert runs.tag("a", add="draft", dry_run=True) == {first: ["draft"], second: ["draft"]}
    assert contents(root) == before
    runs.tag("a", add=["draft", ODD])
    assert runs.tag("a", add=["draft", ODD]) == {}
    assert runs.tag("*", rename={"draft": "paper"}) == dict.fromkeys(
        [first, second], ["paper", ODD]
    )
    assert runs.tag(first, remove=["paper", ODD]) == {first: []}
    assert "tags" not in runs.info(first) and "tags" not in runs.info(third)
    assert list(runs.pandas(tags="paper").index) == list(runs.pandas(tags=ODD).index) == [second]


def test_selections_take_tags_params_and_keys(trio):
    first, second, third = trio
    runs.tag([first, third], add="paper")
    with runs.update(second) as info:
        info["owner"] = "lab 2"
    assert runs.select("tags=paper") == runs.select("tags=pa*") == [first, third]
    assert runs.select("a & tags=paper") == runs.select("lr=3") == [first]
    assert runs.select("owner=lab 2") == [second]
    with pytest.raises(NotFoundError, match="No run has tags=old.*'paper'"):
        runs.select("tags=old")
    with pytest.raises(NotFoundError, match="none matches all"):
        runs.select("b & lr=3")


def test_tags_leave_a_key_called_tag_alone():
    run = runs.new_run(tag="v1", tags="alone")
    runs.tag(run, add="paper")
    assert (runs.info(run)["tag"], runs.info(run)["tags"]) == ("v1", ["alone", "paper"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"add": [""]},
        {"add": [3]},
        {"add": "x" * 251},
        {"add": "a", "remove": "a"},
        {"rename": "a"},
    ],
)
def test_bad_tags_change_nothing(trio, root, options):
    before = contents(root)
    with pytest.raises(TrackingError):
        runs.tag("*", **options)
    assert contents(root) == before


def test_a_run_with_something_else_under_tags_stops_all_tagging(trio, root):
    runs.new_run(tags={"k": 1})
    before = contents(root)
    with pytest.raises(TrackingError, match="not a list of text"):
        runs.tag("*", add="paper")
    assert contents(root) == before


def test_tagging_and_editing_from_the_shell(trio, tracking):
    first, second, third = trio
    assert tracking("tag", "a", "--add", "x", "--dry-run").endswith("2 runs would change\n")
    assert tracking("tag", "-1", "--add", "x", "--add", ODD).startswith(f"{third}: x, <b>")
    tracking("tag", "*", "--rename", "x=y")
    tracking("edit", "tags=y", "--description", "c", "--note", "Two\nlines")
    info = runs.info(third)
    assert (info["tags"], info["description"], info["note"]) == (["y", ODD], "c", "Two\nlines")
    tracking("edit", "c", "--note", "")
    assert "note" not in runs.info(third) and "tags" not in runs.info(first)
    assert "\x1b" not in tracking("ls")


@pytest.mark.slow
def test_ls_filters_sorts_and_shows_metrics(trio, tracking, refused):
    first, second, third = trio
    runs.tag([first, third], add="paper")

    def listed(*words, column="run"):
        return [row[column] for row in json.loads(tracking("ls", *words, "--format", "json"))]

    assert listed("--tag", "paper", "-p", "lr=[2, 1]") == [third]
    assert listed("--sort", "lr") == [second, third, first]
    assert listed("--sort", "loss", "--reverse", column="loss") == [0.5, 0.25, None]
    header, best, *_ = tracking("ls", "--metric", "lo*", "--sort", "loss").splitlines()
    assert header.split() == ["run", "_created", "status", "description", "tags", "lr", "loss"]
    assert best.startswith(second) and best.endswith("0.250")
    assert "'los'; they have loss" in refused("tracking", "ls", "--metric", "los")
    assert "'rl'" in refused("tracking", "ls", "-p", "rl=1")


def test_a_table_keeps_text_that_looks_like_a_number(tracking):
    for description, width in [("007", 8), ("1e5", 128), ("0.50", None)]:
        runs.new_run(description=description, params={"width": width})
    header, *lines = tracking("ls").splitlines()
    start = header.index("description")
    assert [line[start:] for line in (header, *lines)] == [
        "description  width",
        "007              8",
        "1e5            128",
        "0.50",
    ]
