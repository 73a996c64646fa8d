"""Names the hardware that a benchmark ran on."""

import platform
import re
from pathlib import Path


def processor():
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return found[1] if found else platform.machine()
