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
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]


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
        ('{"é": 1}\n'.encode() * 50 + b"\0" * 4096, '{"é": 1}\n' * 50 + "\0" * 4096),
        (b'{"a": 1}\n' * 4 + b"\0" * 64, '{"a": 1}\n' * 4 + "\0" * 64),
        ("# coding: cp1252\nZoë".encode(), "# coding: cp1252\nZoë"),
        (b"", ""),
        (b"caf\xe9\n" + b"\0" * 64 + b"\nok\n", "café\n" + "\0" * 64 + "\nok\n"),
        ("1,ab😀".encode("utf-16"), "1,ab😀"),
        ("\ufeffZoë".encode("utf-16-be"), "Zoë"),
        (b"\xef\xbb\xbf", ""),
    ],
)
def test_odd_text_is_kept_as_it_is(data, text, caplog):
    assert decoding.decode(data) == text and not caplog.records


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("Zoë,阿\n".encode() + "Müller\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("Müller\n".encode("cp1252") + "Zoë\n".encode(), "line 1 is not UTF-8"),
        ("Zoë\nZoë".encode()[:-1], "line 2 is not UTF-8"),
        (b"a\x81b\n", "not Windows-1252"),
        ("white,black\n囲碁、名人,bob\n".encode("shift-jis"), "not Windows-1252"),
        ("Zoë,bob\nab".encode("utf-16")[:-1], "UTF-16 that is cut short"),
        ("Zoë,bob\n".encode("utf-16-le"), "no byte-order mark"),
        ("a,bob\n".encode("utf-16-be"), "no byte-order mark"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused_with_its_cause(tmp_path, data, cause):
    (path := tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(TrackingError, match=f"a.csv .*{cause}"):
        decoding.read(path)


def test_blocks_name_a_flaws_line_or_mark_it(monkeypatch):
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", 5)
    data = "Zoë\n".encode() * 9 + b"a\x81b\n"
    assert "".join(decoding.read_blocks(io.BytesIO(data))).endswith("Zoë\na\ufffdb\n")
    with pytest.raises(TrackingError, match="line 10 "):
        list(decoding.read_blocks(io.BytesIO(data), "strict"))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_blocks_never_split_a_character_or_a_line_end(encoding, monkeypatch):
    text = "white,black\nZoë,€\n\nnaïve–1,ÀÉ\nend"
    for size in range(12, 30):
        monkeypatch.setattr(decoding, "_BLOCK_BYTES", size)
        blocks = list(decoding.read_blocks(io.BytesIO(text.replace("\n", "\r\n").encode(encoding))))
        assert "".join(blocks) == text and all(block.endswith("\n") for block in blocks[:-1])


def test_what_is_not_text_is_refused(tmp_path):
    (path := tmp_path / "picture").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)))
    with pytest.raises(TrackingError, match="not a text file"):
        decoding.read(path)
