"""A program that follows the latest release's docs keeps working."""

import json
from pathlib import Path

import pytest
from surface import surface

RELEASES = sorted((Path(__file__).parent / "surfaces").glob("*.json"))
# Defaults and signatures that have changed since a release, each with its step in CHANGELOG.md.
CHANGED = {
    '"chunksize=64"': '"chunksize=None"',
    '--chunksize": "one = 64"': '--chunksize": "one = None"',
    '"template=None", "private=False"': '"template=None", "private=True"',
    'card --private": "one = False"': 'card --private": "one = True"',
    '"total", "count=1", "*"': '"total", "*", "count=1"',
    '"duration", "count=1", "*"': '"duration", "*", "count=1"',
    '["older_than", "*"': '["older_than=None", "*"',
    '--older-than": "one required"': '--older-than": "one = None"',
    '"arena.probe": ["selection", "file",': '"arena.probe": ["selection", "file=None",',
    '"$ arena probe #2": "one required",': "",  # it is the last of #1
}


def _split(parameters):
    """Returns the parameters that can be given by position, and then the rest."""
    star = next((i for i, p in enumerate(parameters) if p.startswith("*")), len(parameters))
    return parameters[:star], [p for p in parameters[star:] if p != "*"]


def accepts_every_call(new, old):
    (new_places, new_rest), (old_places, old_rest) = _split(new), _split(old)
    added = {*new_places, *new_rest} - {*old_places, *old_rest}
    return (
        new_places[: len(old_places)] == old_places
        and set(old_rest) <= {*new_places, *new_rest}
        and all("=" in parameter or parameter.startswith("*") for parameter in added)
    )


def breaks(now, released):
    for name, old in released.items():
        if name not in now:
            yield f"{name} is gone"
        elif not (
            accepts_every_call(now[name], old)
            if isinstance(old, list)
            else old in (None, now[name])
        ):
            yield f"{name} was {old}, and is {now[name]}"
    for name in now.keys() - released.keys():
        if name.rpartition(" ")[0] in released and str(now[name]).endswith(" required"):
            yield f"{name} is new and required"


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_every_released_name_signature_default_and_flag_is_still_there(release):
    released = release.read_text()
    for old, new in CHANGED.items():
        released = released.replace(old, new)
    assert list(breaks(surface(), json.loads(released))) == []


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        ({"f": ["a", "b=1", "e=0", "*", "d=3", "c=2"], "g": None, "$ x --z": "one = 1"}, False),
        ({"f": ["b=1", "*", "c=2"]}, True),
        ({"f": ["a", "b=2", "*", "c=2"]}, True),
        ({"f": ["a", "*", "b=1", "c=2"]}, True),
        ({"f": ["a", "e=0", "b=1", "*", "c=2"]}, True),
        ({"f": ["a", "b=1"]}, True),
        ({"f": ["a", "b=1", "*", "c=2", "d"]}, True),
        ({"$ x --y": "one = 2"}, True),
        ({"$ x --z": "one required"}, True),
    ],
)
def test_a_break_is_told_from_an_addition(change, broken):
    released = {"f": ["a", "b=1", "*", "c=2"], "$ x": None, "$ x --y": "one = 1"}
    assert bool(list(breaks(released | change, released))) == broken
    assert list(breaks({}, {"f": []})) == ["f is gone"]
