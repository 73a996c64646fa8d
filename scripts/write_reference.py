"""Writes the API reference, a page for each public module, with pdoc.

Usage: write_reference.py FOLDER
"""

import sys
from pathlib import Path

import pdoc

import arena
import tracking


def main(folder):
    for package in (arena, tracking):  # pdoc does not see names that are imported on demand
        vars(package).update({name: getattr(package, name) for name in package.__all__})
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc("arena", "tracking", output_directory=Path(folder))
    print(Path(folder, "index.html"))


if __name__ == "__main__":
    main(*sys.argv[1:])
