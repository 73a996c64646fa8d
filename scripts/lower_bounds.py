"""Prints the lowest version that setup.cfg allows of each dependency, as pins for pip.

Usage: lower_bounds.py GROUP ...

A group is `core` or an extra's name, and `all` is every group but `dev`. `-GROUP` leaves one out.
torch is never printed, since an older one is a download of gigabytes.
"""

import configparser
import sys
from pathlib import Path

from packaging.requirements import Requirement


def pins(setup: Path, wanted: list[str]) -> list[str]:
    config = configparser.ConfigParser()
    config.read_string(setup.read_text())
    groups = {"core": config["options"]["install_requires"], **config["options.extras_require"]}
    names = [name for name in groups if name != "dev"] if "all" in wanted else wanted
    lines = [
        line for name in names if f"-{name}" not in wanted for line in groups[name].split("\n")
    ]
    found = []
    for requirement in map(Requirement, filter(None, lines)):
        lowest = [bound.version for bound in requirement.specifier if bound.operator == ">="]
        if not lowest:
            sys.exit(f"{requirement} has no lower bound; give it one with >= in {setup.name}.")
        if requirement.name != "torch":
            found.append(f"{requirement.name}=={lowest[0]}")
    return found


if __name__ == "__main__":
    print(*pins(Path(__file__).parent.parent / "setup.cfg", sys.argv[1:]), sep="\n")
