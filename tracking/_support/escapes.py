"""Users' text, made safe to print."""

import re


def make_printable(text: str) -> str:
    """Spells out control characters, so that users' text cannot steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)
