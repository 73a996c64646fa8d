import io

import pytest

from tracking import TrackingError
from tracking._support import decoding

NAMES = ["Zoë", "μ-net", "阿尔法", "Иван", "α→β", "😀bot", "×7", "naïve–1", "€", "ÀÉ", "“q”", "a"]
LAYOUTS = [
    "white,black\n{},bob\n",
    '{{"step": 1, "{}": 1.5}}\n',
    '[White "{}"]\n',
    "a1\nb2 # {} bob",
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_reads_back_however_it_was_saved(encoding, ending):
    texts = [layout.format(name) for layout in LAYOUTS for name in NAMES]
    saveable = [t for t in texts if t.encode(encoding, "ignore").decode(encoding) == t]
    saved = [text.replace("\n", ending).encode(encoding) for text in saveable]
    assert len(saved) >= 20 and list(map(decoding.decode, saved)) == saveable


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ("Zoë,阿\n".encode() + "Müller\n".encode("cp1252"), "Zoë,阿\nMüller\n"),
        ("Zoë\nZoë".encode()[:-1], "Zoë\nZoÃ"),
        ("Zoë,bob\nab".encode("utf-16")[:-1], "Zoë,bob\na\ufffd"),
        (b"a\x81b\n", "a\ufffdb\n"),
        ('{"é": 1}\n'.encode() * 50 + b"\0" * 4096, '{"é": 1}\n' * 50 + "\0" * 4096),
        (b'{"a": 1}\n' * 4 + b"\0" * 64, '{"a": 1}\n' * 4 + "\0" * 64),
        ("# coding: cp1252\nZoë".encode(), "# coding: cp1252\nZoë"),
        (b"", ""),
        (b"caf\xe9\n" + b"\0" * 64 + b"\nok\n", "café\n" + "\0" * 64 + "\nok\n"),
        ("1,ab😀".encode("utf-16"), "1,ab😀"),
        ("李昌镐,“q”,3,0\n".encode("utf-16-le"), "李昌镐,“q”,3,0\n"),
    ],
)
def test_a_flaw_spoils_only_its_own_line(data, text):
    assert decoding.decode(data) == text


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_blocks_never_split_a_character_or_a_line_end(encoding, monkeypatch):
    text = "white,black\nZoë,€\n\nnaïve–1,ÀÉ\nend"
    for size in range(12, 30):
        monkeypatch.setattr(decoding, "_BLOCK_BYTES", size)
        blocks = list(decoding.blocks(io.BytesIO(text.replace("\n", "\r\n").encode(encoding))))
        assert "".join(blocks) == text and all(block.endswith("\n") for block in blocks[:-1])


def test_what_is_not_text_is_refused(tmp_path):
    (path := tmp_path / "picture").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)))
    with pytest.raises(TrackingError, match="not a text file"):
        decoding.read(path)
