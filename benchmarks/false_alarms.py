"""How many files of ordinary source a pack would take for holding a secret, and how fast.

Usage: false_alarms.py [PACKAGE ...]

It searches each installed package's files as it would a run's archive of its source, and lists
those that a pack would change or leave out.
"""

import importlib.util
import sys
import time
from pathlib import Path

from machine import processor

from tracking._store.files import file_kinds, secret_files

PACKAGES = ("arena", "tracking", "torch", "transformers", "huggingface_hub", "pandas", "pygments")
MAX_BYTES = 5_000_000  # as for an archive


def search(package):
    """Returns the count and size of a package's files, and what was found in each."""
    top = Path(importlib.util.find_spec(package).submodule_search_locations[0])
    paths = [p for p in top.rglob("*") if p.is_file() and "__pycache__" not in p.parts]
    paths, found = [path for path in paths if path.stat().st_size <= MAX_BYTES], {}
    for path in paths:
        name = path.relative_to(top.parent).as_posix()
        with open(path, "rb") as file:
            syntax = file_kinds.guess_syntax(name, in_source=True)
            if finding := secret_files.search_file(name, file, (), syntax):
                found[name] = finding.value
    return len(paths), sum(path.stat().st_size for path in paths), found


def main(packages):
    print(f"On {processor()}")
    for package in packages:
        began = time.process_time()
        count, size, found = search(package)
        rate = size / 1e6 / (time.process_time() - began)
        print(
            f"{package:18}{count:7,} files{size / 1e6:7.1f} MB{rate:5.0f} MB/s{len(found):4} found"
        )
        for name, why in found.items():
            print(f"    {name} {why}")


if __name__ == "__main__":
    main(sys.argv[1:] or PACKAGES)
