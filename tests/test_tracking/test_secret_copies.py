"""Secrets with no name beside them, or with one in a table, a Makefile or a fallback."""

import csv
import io
import json
import logging
import tarfile

import pytest

from tracking import files, logs, maintenance, runs
from tracking._store.files import file_kinds, secret_files

pytestmark = pytest.mark.filterwarnings("ignore:Stored .redacted", "ignore:Hid a secret")
KEY = "9c1e7b40d2a85f36e0b7c4d19a3f58e26b0d7c41"


def read_all(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def read_pack(path):
    with tarfile.open(path) as pack:
        return b"".join(pack.extractfile(member).read() for member in pack if member.isfile())


def hide(name, text):
    syntax = file_kinds.guess_syntax(name)
    return b"".join(secret_files.hide_in_file(name, io.BytesIO(text.encode()), (), syntax)).decode()


@pytest.mark.parametrize("secret", [KEY, "hunter2-tulip"])
def test_a_hidden_param_is_not_stored_by_a_later_log(root, secret):
    run = runs.new_run(params={"db_password": secret})
    with logs.to_run(run):
        logging.info("Using %s now", secret)
        with runs.update(run) as info:
            info["params"]["api_key"] = secret[::-1]
        logging.info("Then %s too", secret[::-1])
    assert secret.encode() not in read_all(root) and secret[::-1].encode() not in read_all(root)
    assert "Using [redacted] now" in logs.read(run) and "Then [redacted] too" in logs.read(run)


@pytest.mark.slow
@pytest.mark.parametrize("params", [{"wandb_api_key": KEY}, {"overrides": [f"wandb.key={KEY}"]}])
def test_another_process_finds_copies_of_a_hidden_key(root, tmp_path, python, params):
    script = tmp_path / "train.py"
    script.write_text(f"from tracking import runs; runs.new_run(params={params})")
    python(script)
    with logs.to_run(-1):
        logging.info("Using key \x1b[1m%s.", KEY)
    with runs.update(-1) as info:
        info["note"] = f"ran with {KEY}"
    assert KEY.encode() not in read_all(root)

    file = files.add(-1, "out.txt", f"logged in with {KEY} at commit {KEY[::-1]}\n")
    files.add(-1, "out.bin", b"\0\1" + KEY.encode() + b"\0")
    maintenance.pack(-1, tmp_path / "pack.tar.gz")
    with pytest.warns(UserWarning, match="Left out 'out.bin'"):
        maintenance.export(-1, tmp_path / "tables", format="csv")
    shown = file._repr_html_().encode()
    for data in (read_pack(tmp_path / "pack.tar.gz"), read_all(tmp_path / "tables"), shown):
        assert KEY.encode() not in data
        assert f"logged in with [redacted] at commit {KEY[::-1]}".encode() in data


def test_only_a_generated_key_has_a_digest_and_it_is_salted():
    weak = {"password": "c0rr3ct-h0r53-b4tt3ry-5t4pl3", "secret": "Summer2024Winter2025"}
    weak |= {"api_key": "a1b2c3d4e5", "db": "postgres://me:tr0ub4d0r-4nd-h0r53-st4pl3@host/db"}
    assert "_digests" not in runs.info(runs.new_run(params=weak))
    first, second = (runs.info(runs.new_run(params={"api_key": KEY}))["_digests"] for _ in "ab")
    assert len(first) == 1 and first[0][-16:] != second[0][-16:]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "lr,api_key\n0.1,@\n"),
        ("a.csv", '\ufeff# sweep\r\n"note";"token";lr\r\n"a;\r\nb";"@";1\r\n'),
        ("a.tsv", "api_key\tlr\n@\t0.1"),
        ("a.csv", "name,value\napi_key,@\n"),
        ("a.csv", '"main","api_key","@",1\n'),
        ("a.txt", "lr         0.1\napi_key    @\n"),
        ("a.txt", "| `api_key` | `@` |"),
        ("a.txt", "│ hf_token │ @ │"),
        ("a.txt", "INFO   api_key ..... @\n"),
        ("a.txt", "api_key.....@"),
        ("Makefile", "WANDB_API_KEY ?= @\nAPI_TOKEN := @\nall:\n\techo\n"),
        ("a.mk", "export API_TOKEN::=@\nAPI_KEY?=@ # ours\n"),
        ("a.py", 'TOKEN = os.environ.get("T") or "@"'),
        ("a.py", 'api_key = args.key or os.environ["K"] or "@"'),
        ("a.py", 'api_key = args.key if args.key else "@"'),
        ("a.py", 'api_key: Optional[str] = field(default="@")'),
        ("a.py", 'api_key: Union[str, None] = Field(\n    "@", repr=False)'),
        ("a.py", 'server.login("me", "@")'),
        ("a.sh", "sshpass -p @ scp a b"),
        ("a.js", 'const token = process.env.T || "@";'),
    ],
)
def test_a_secret_is_hidden_and_nothing_else_is(name, text):
    assert hide(name, text.replace("@", KEY)) == text.replace("@", "[redacted]")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "token,logprob\ninternational,-0.1234567\n123456789012,-1\n"),
        ("a.csv", "password,username\n"),
        ("a.csv", f"sort_key,commit\n{KEY},{KEY}\n"),
        ("a.txt", "| api_key | description |\n| token | checkmate |\ntoken    123456789\n"),
        ("Makefile", "API_KEY ?= $(shell cat key)\nAPI_TOKEN := ${TOKEN}\n"),
        ("a.py", 'token = given or "identifier"\napi_key: str = field(default="your-key-here")'),
        ("a.py", f'def load(api_key: str, revision="{KEY}"): ...'),
    ],
)
def test_what_is_no_secret_stays(name, text):
    assert hide(name, text) == text


def test_a_password_of_words_is_hidden_in_its_own_row():
    assert hide("a.txt", "| password | correcthorse |") == "| password | [redacted] |"


def test_a_column_is_hidden_in_a_long_file_and_where_it_is_shown():
    def write(secret):
        rows = [["a,\n" * 300 + '"', secret, i] for i in range(700)]
        csv.writer(text := io.StringIO()).writerows([["note", "api_key", "i"], *rows])
        return text.getvalue()

    assert hide("a.csv", write(KEY)) == write("[redacted]")
    assert KEY not in files.add(runs.new_run(), "a.csv", write(KEY))._repr_html_()


def test_a_removed_note_that_a_merge_set_aside_stays_out_of_a_pack(root, tmp_path, monkeypatch):
    def write_note(store, note):
        monkeypatch.setenv("TRACKING_ROOT", str(store))
        if store != root:
            maintenance.merge(root)
        with runs.update(run) as info:
            info["note"] = note

    run = runs.new_run(note="a first remark")
    write_note(tmp_path / "other", "a rude remark")
    write_note(root, "")
    maintenance.merge(tmp_path / "other")
    (kept,) = root.glob("runs/*/conflicts/*/run.json")
    assert json.loads(kept.read_text())["note"] == "a rude remark"

    packed = maintenance.pack(run, tmp_path / "pack.tar.gz")
    assert b"rude" not in read_pack(tmp_path / "pack.tar.gz")
    assert "text that was deleted, in conflicts/" in " ".join(packed.notes)
