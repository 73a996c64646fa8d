"""What the tests of packs share: small runs, and packs that are read and made without eelo."""

import gzip
import hashlib
import io
import json
import sqlite3
import struct
import tarfile
import zlib
from contextlib import closing, contextmanager

import numpy as np
import pytest
from repos import contents

from arena._ledger.schema import SCHEMA
from tracking import runs, stats, storage


@contextmanager
def store(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACKING_ROOT", str(folder))
        yield folder


def fill(description="main/7", weights=(1, 2), **keys):
    run = runs.new_run(description=description, **keys)
    with stats.to_run(run):
        for step, value in enumerate(weights):
            stats.mean("loss", value, step=step)
            storage.save_snapshot(run, np.full(8, value), n_samples=step)
        storage.save_latest(run, np.zeros(8))
    return run


def kept(folder):
    """Returns the files of a store's runs."""
    return {name: data for name, data in contents(folder).items() if name.name != ".index"}


def members(path):
    """Returns a pack's files by name, as any tar reader sees them."""
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def rows(database, query):
    with closing(sqlite3.connect(":memory:")) as db:
        db.deserialize(database)
        return db.execute(query).fetchall()


def ledger(*statements, schema=SCHEMA):
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(";".join([*schema, "PRAGMA user_version = 2", *statements]))
        return db.serialize()


def forge(path, files, extra=(), **manifest):
    """Writes a pack from docs/format.md alone. `extra` are headers of empty entries, put last."""
    files = {n: files[n] for n in sorted(files, key=lambda n: n.split("/"))}
    about = json.loads(files.pop("eelo-pack.json"))
    del files["sha256.txt"]
    about |= {"files": len(files) + len(extra), "bytes": sum(map(len, files.values()))} | manifest

    def entry(name, data):
        header = tarfile.TarInfo(name)
        header.size = len(data)
        return header.tobuf() + data + bytes(-len(data) % 512)

    tar = io.BytesIO()
    tar.write(entry("eelo-pack.json", json.dumps(about).encode()))
    tar.writelines([*(entry(*item) for item in files.items()), *(h.tobuf() for h in extra)])
    body = gzip.compress(tar.getvalue())
    end = entry("sha256.txt", hashlib.sha256(body).hexdigest().encode() + b"\n") + bytes(1024)
    stored = bytes.fromhex("1f8b08000000000000ff01") + struct.pack("<HH", 2048, 0xFFFF - 2048)
    path.write_bytes(body + stored + end + struct.pack("<II", zlib.crc32(end), 2048))
    return path
