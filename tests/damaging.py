"""Ways that a file gets damaged: by a crash, by a disk, or by someone's edit."""

import contextlib
import json
import sqlite3

WRONG = [None, "x", "", -1, 0.5, 1e300, 10**30, True, [], [[1]], {}, {"x": 1}]


def _places(value):
    """Yields each container in some JSON, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def _edited(text, rng):
    """Returns JSON with one value replaced or removed, and what was done."""
    whole = [json.loads(text)]
    holder, key = rng.choice(list(_places(whole)))
    if holder is not whole and rng.random() < 0.2:
        del holder[key]
        return json.dumps(whole[0]), f"{key} removed"
    holder[key] = rng.choice(WRONG)
    return json.dumps(whole[0]), f"{key} = {holder[key]!r}"


def _is_json(text):
    with contextlib.suppress(ValueError, TypeError):
        return isinstance(json.loads(text), dict | list)
    return False


def edit_cell(path, table, rng):
    """Gives one cell of a table a wrong value, and returns what was done."""
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        rows = db.execute(f"SELECT * FROM {table}")
        columns, row = [about[0] for about in rows.description], rng.choice(rows.fetchall())
        where = " AND ".join(f"{column} IS ?" for column in columns)
        while True:
            column, old = rng.choice(list(zip(columns, row, strict=True)))
            new = how = rng.choice([None, "x", "", -1, 7, 0.5, 2**62, b"\xff", "[" * 10**5])
            if _is_json(old) and rng.random() < 0.7:
                new, how = _edited(old, rng)
            with contextlib.suppress(sqlite3.IntegrityError):
                db.execute(f"UPDATE {table} SET {column} = ? WHERE {where}", (new, *row))
                return f"{column}: {how!r:.40}"


def damage(path, rng):
    """Damages a file in some way, and returns what was done."""
    data = path.read_bytes()
    at = rng.randrange(len(data) or 1)
    ways = {
        "emptied": b"",
        f"cut at {at}": data[:at],
        f"zeroed from {at}": data[:at].ljust(len(data), b"\0"),
        f"changed at {at}": data[:at] + rng.randbytes(4) + data[at + 4 :],
        "garbage": rng.randbytes(len(data) or 9),
        "nested": b"[" * 10**5,
        "removed": None,
    }
    how, data_after = rng.choice(list(ways.items()))
    if _is_json(data) and rng.random() < 0.7:
        text, how = _edited(data, rng)
        data_after = text.encode()
    path.unlink()
    if data_after is not None:
        path.write_bytes(data_after)
    return how
