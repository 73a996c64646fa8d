"""Writes the API reference, a page for each public module, with pdoc.

Usage: write_reference.py FOLDER
"""

import inspect
import sys
from pathlib import Path

import pdoc

import arena
import tracking


def main(folder):
    # Named one by one, since pdoc would otherwise import the private modules too.
    names = [
        f"{package.__name__}.{name}"
        for package in (arena, tracking)
        for name in package.__all__
        if inspect.ismodule(getattr(package, name))
    ]
    pdoc.render.configure(docformat="google", show_source=False)
    pdoc.pdoc("arena", "tracking", *names, output_directory=Path(folder))
    print(Path(folder, "index.html"))


if __name__ == "__main__":
    main(*sys.argv[1:])
