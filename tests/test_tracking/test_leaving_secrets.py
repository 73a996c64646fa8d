"""Nothing that leaves the store holds a secret, and nothing is lost for that."""

import base64
import gzip
import html
import io
import json
import os
import pickle
import random
import re
import shutil
import string
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from packing import fill, kept, members, store
from repos import commit, put
from typer.testing import CliRunner

from tracking import (
    NotFoundError,
    TrackingError,
    archive,
    cards,
    files,
    jobs,
    logs,
    maintenance,
    migrations,
    runs,
    stats,
    storage,
)
from tracking._cli.commands import app

pytestmark = pytest.mark.filterwarnings(
    "ignore:Stored .redacted.", "ignore:Left out", "ignore:Hid a secret"
)
PROJECT = Path(__file__).parents[2]
SECRET = "k3XqB1z" + "zT0a7Lm94Pw2c"  # in parts, so that a pack of eelo's own source has no secret


def zipped(name, text):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(name, text)
    return data.getvalue()


def tarred(texts):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tar:
        for name, text in texts.items():
            content = text if isinstance(text, bytes) else text.encode()
            header = tarfile.TarInfo(name)
            header.size = len(content)
            tar.addfile(header, io.BytesIO(content))
    return data.getvalue()


# Each gives a config that holds a secret.
CONFIGS = [
    lambda s: {"wandb_api_key": s},
    lambda s: {"wandb": {"project": "hex", "key": s}},
    lambda s: {"db_pass": s},
    lambda s: {"db": {"pwd": s}},
    lambda s: {"hook": f"https://hooks.slack.com/services/T0123/B0456/{s}"},
    lambda s: {"notify": f"https://discord.com/api/webhooks/1234567890/{s}"},
    lambda s: {"webhook_url": f"https://chat.example.invalid/in/{s}"},
    lambda s: {"storage": f"AccountName=me;AccountKey={s}==;EndpointSuffix=core"},
    lambda s: {"auth": {"method": "kerberos", "ticket": s}},
    lambda s: {"env": [{"name": "API_KEY", "value": s}]},
    lambda s: {"api_keys": ["short", s]},
    lambda s: {"data": f"postgres://me:{s}@db.invalid/games"},
    lambda s: {"note": f"hf_{s}"},
]
CODE = [
    'TOKEN = "@"',
    "api_key: str = '@'",
    'os.environ["WANDB_API_KEY"] = "@"',
    'os.environ.setdefault("HF_TOKEN", "@")',
    'wandb.login(key="@")',
    'connect(host, password="@")',
    'parser.add_argument("--api-key", default="@")',
    'get(url, auth=("me", "@"))',
    'headers = {"Authorization": "Bearer @"}',
    'config = {"wandb": {"key": "@"}}',
    'SOME_SERVICE_KEY = (\n    "@"\n)',
    "# password: @",
    'os.system("upload --token @")',
    'dsn = "host=db password=@ port=1"',
]
# Each gives a file's name and its content.
FILES = [
    lambda rng, s: ("config.yaml", yaml.dump({"lr": 0.1, **rng.choice(CONFIGS)(s)})),
    lambda rng, s: ("flow.yml", yaml.dump(rng.choice(CONFIGS)(s), default_flow_style=True)),
    lambda rng, s: ("args.json", json.dumps(rng.choice(CONFIGS)(s), indent=rng.choice([None, 2]))),
    lambda rng, s: ("wide.yaml", yaml.dump(rng.choice(CONFIGS)(s)).encode("utf-16")),
    lambda rng, s: ("crlf.yaml", yaml.dump(rng.choice(CONFIGS)(s), line_break="\r\n")),
    lambda rng, s: ("train.py", f"import os\n{rng.choice(CODE).replace('@', s)}\n"),
    lambda rng, s: ("a.ipynb", json.dumps({"source": [rng.choice(CODE).replace("@", s)]})),
    lambda rng, s: ("run.sh", f"#!/bin/sh\nexport WANDB_API_KEY={s}\n"),
    lambda rng, s: ("Dockerfile", f"FROM python\nENV HF_TOKEN {s}\n"),
    lambda rng, s: ("get.sh", f"curl -s -u me:{s} example.invalid\n"),
    lambda rng, s: ("site.toml", f'[wandb]\nproject = "hex"\nkey = "{s}"\n'),
    lambda rng, s: ("db.ini", f"[db]\npassword = two;{s}\n"),
    lambda rng, s: ("secrets.yaml", f"anything: {s}\n"),
    lambda rng, s: ("kaggle.json", json.dumps({"username": "me", "key": s})),
    lambda rng, s: ("args.pkl", pickle.dumps({"api_key": s}, rng.choice([2, 4]))),
    lambda rng, s: ("code.zip", zipped("config.yaml", f"password: {s}\n")),
    lambda rng, s: ("code.tar.gz", tarred({"a.py": f"token = '{s}'\n"})),
    lambda rng, s: ("out.txt.gz", gzip.compress(f"api_key={s}".encode())),
]


def unwrap(data):
    """Yields some bytes, and all that is compressed, encoded or escaped in them."""
    yield from (data, data.replace(b"\0", b""))
    inner = []
    if data.startswith(b"\x1f\x8b"):
        inner = [gzip.decompress(data)]
    elif data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as file:
            inner = list(map(file.read, file.namelist()))
    elif data[257:262] == b"ustar":
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            inner = [tar.extractfile(member).read() for member in tar if member.isfile()]
    else:
        inner = list(map(base64.b64decode, re.findall(rb"base64,([\w+/=]+)", data)))
    for part in inner:
        yield from unwrap(part)


def read_all(place):
    paths = [place] if place.is_file() else filter(Path.is_file, place.rglob("*"))
    return b"\n".join(part for path in paths for part in unwrap(path.read_bytes()))


def store_unchecked(path, **keys):
    """Adds keys to a record, as a release that did not know them for secrets would have."""
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def log_unchecked(run, message):
    put(files.path(run), {"logs/old.log": f"2027-01-01T00:00:00.000000Z INFO root: {message}\n"})


def plant_everywhere(rng, folder, new_secret):
    """Imports a run, and gives it a secret in every place that can have one."""

    def config():
        return rng.choice(CONFIGS)(new_secret())

    def some_files(count):
        return dict(make(rng, new_secret()) for make in rng.sample(FILES, count))

    copied = yaml.dump({"password": new_secret(), "login": "me:${password}", **config()})
    put(folder / "old", {"config.yaml": copied, "metrics.csv": "step,loss\n1,2\n2,1\n"})
    (run,) = migrations.folders(folder / "old", params=config(), progress=False).changed
    home = files.path(run)
    if rng.random() < 0.5:
        put(folder / "code", {"model.py": "token = next(tokens)\n"})
        commit(folder / "code")
        put(folder / "code", {"ideas.md": new_secret(), **some_files(6)})
        archive.archive(run, folder / "code")
    else:
        source = {"model.py": "token = next(tokens)\n", "todo.txt": new_secret(), **some_files(6)}
        put(home, {"archive.tar.gz": tarred(source)})
    for name, content in some_files(6).items():
        files.add(run, name, content if isinstance(content, bytes) else content.encode())
    files.add(run, "plain.txt", "left alone")
    storage.save_snapshot(run, {"agent": {"w": np.ones(2)}, "config": config()}, step=1)
    storage.save_snapshot(run, {"w": np.ones(3)}, step=2)
    store_unchecked(home / "snapshots/000001.json", extra=config())
    log_unchecked(run, config())
    params = runs.info(run)["params"]
    store_unchecked(home / "run.json", params=params | {"old": config(), "gone": new_secret()})
    migrations.apply("tidy", lambda run, info: info["params"].pop("gone"), run, progress=False)
    store_unchecked(home / "run.json", _command=["train.py", "--db-pwd", new_secret()])
    store_unchecked(home / "run.json", _imported=runs.info(run)["_imported"] | {"given": config()})
    put(home / "conflicts/0123456789ab", {"run.json": json.dumps({"params": config()})})
    put(home / "pavlov", some_files(2))
    return run


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tracking.cards.CardWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("SECRET_SEEDS", 2))))
def test_no_planted_secret_leaves_the_store_and_none_is_lost(root, tmp_path, seed):
    from arena import analysis

    rng, secrets, out = random.Random(seed), [], tmp_path / "out"

    def new_secret():
        secrets.append(
            "".join(rng.choices(string.ascii_letters, k=22)) + str(rng.randrange(10, 99))
        )
        return secrets[-1]

    names = [plant_everywhere(rng, tmp_path / str(i), new_secret) for i in range(4)]
    before = kept(root / "runs")
    stored = read_all(root)
    assert sum(secret.encode() in stored for secret in secrets) > 0.7 * len(secrets)
    out.mkdir()
    maintenance.pack("*", shared := out / "shared.tar.gz")
    for style in ("csv", "tensorboard"):
        maintenance.export("*", out / style, style)
    analysis.report("*", out / "report.html")
    (template := tmp_path / "all.md").write_text("{{ info | safe }} {{ snapshot | safe }}")
    for i, run in enumerate(names):
        cards.save(run, output=out / f"cards/{i}.md")
        cards.save(run, template=template, output=out / f"cards/all{i}.md")
    for place in out.iterdir():
        left = read_all(place)
        assert [secret for secret in secrets if secret.encode() in left] == [], place.name
        assert b"redacted" in left and (place.name == "cards" or b"left alone" in left)

    assert maintenance.merge(shared) == maintenance.Merged() and kept(root / "runs") == before
    with pytest.raises(TrackingError, match="has secrets .* --private"):
        maintenance.pack("*", cold := tmp_path / "cold.tar.gz", remove=True)
    assert not cold.exists() and kept(root / "runs") == before
    assert maintenance.pack("*", cold, remove=True, private=True).removed
    assert cold.stat().st_mode & 0o077 == 0
    with store(tmp_path / "theirs") as theirs:
        assert maintenance.merge(shared).problems == [] and maintenance.check() == []
        assert {archive.show(run, "model.py") for run in names} == {"token = next(tokens)\n"}
        assert not any("Hid" in note for note in maintenance.pack("*", tmp_path / "again").notes)
        with pytest.raises(TrackingError, match="whole, and this store has a cleaned copy"):
            maintenance.pack("*", cold)
        assert maintenance.merge(cold).conflicts == []
        assert parse_records(kept(theirs / "runs")) == parse_records(before)


def parse_records(contents):
    """Returns runs' files, with the records as values, and without the importer's own cache."""
    return {
        name: json.loads(data) if name.match("run.json") or name.match("snapshots/*.json") else data
        for name, data in contents.items()
        if name.name != "imported.json"
    }


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("spell", [yaml.dump, json.dumps])
def test_a_cleaned_config_still_parses_and_keeps_the_rest(tmp_path, config, spell):
    rest = {"lr": 0.1, "token": None, "tokenizer": "sentencepiece", "key": "validation"}
    files.add(run := fill(), "config.yaml", spell(rest | config(SECRET)))
    maintenance.pack(run, tmp_path / "pack")
    (text,) = (v for k, v in members(tmp_path / "pack").items() if k.endswith(".yaml"))
    cleaned = yaml.safe_load(text)
    assert SECRET.encode() not in text and cleaned.keys() == {*rest, *config(SECRET)}
    assert rest.items() <= cleaned.items()


@pytest.mark.parametrize("line", CODE)
def test_a_literal_in_code_is_hidden_and_nothing_else(line):
    shown = files.add(runs.new_run(), "train.py", line.replace("@", SECRET))._repr_html_()
    assert line.replace("@", "[redacted]") in html.unescape(shown)


ORDINARY = {
    "key": "validation",
    "token_limit": "unlimited",
    "tokenizer": "sentencepiece",
    "pass_move": "forbidden",
    "forward_pass": "bfloat16-mixed",
    "pwd": "/home/somebody/project",
    "hook": "forward_pre_hook",
    "docs": "https://example.invalid/webhooks/getting-started",
    "api_key": "${oc.env:API_KEY}",
    "sort": {"key": "descending"},
}
ORDINARY_CODE = """
token = next(tokens)
token: str = "identifier"
api_key = os.environ["OPENAI_API_KEY"]
API_KEY_VARIABLE = password = getpass("Enter your password: ")
client = Client(api_key="your-api-key", token=args.hub_token2, secret=secret_value)
url = f"https://{user}:{password}@{host}/?token={token}"
key, subkey = jax.random.split(key)
pwd = "/home/somebody/project"
fields = ("password", "username")
"""


def test_ordinary_runs_go_to_cold_storage_whole(root, tmp_path):
    run = fill(params=ORDINARY)
    put(code := tmp_path / "code", {"a.py": ORDINARY_CODE, "a.yaml": yaml.dump(ORDINARY)})
    put(code, {"docs/guide.md": ORDINARY_CODE})
    commit(code)
    archive.archive(run, code)
    files.add(run, code / "a.py"), files.add(run, code / "a.yaml")
    merges = json.dumps({"merges": [["auth", "entication"]], "vocab": {"token": 1, "password": 2}})
    files.add(run, "tokenizer.json", merges)
    storage.save_snapshot(run, {"tokenizer": merges, **ORDINARY})
    before = kept(root / "runs")
    report = maintenance.pack(run, tmp_path / "pack", remove=True)
    assert (report.notes, report.removed) == ([], [run])
    maintenance.merge(tmp_path / "pack")
    assert kept(root / "runs") == before and runs.info(run)["params"] == ORDINARY


@pytest.mark.slow
def test_our_own_source_raises_no_alarm(tmp_path):
    run = fill()
    for package in ("arena", "tracking"):
        copy = shutil.copytree(PROJECT / package, tmp_path / package)
        assert len(archive.archive(run, copy, replace=True).files) > 100
        assert maintenance.redact(run, dry_run=True) == maintenance.Redacted()


def test_untracked_notes_are_kept_only_by_a_pack_that_is_the_only_copy(tmp_path):
    put(code := tmp_path / "code", {"docs/guide.md": "public", "train.py": ""})
    commit(code)
    put(code, {"notes.txt": "my salary", "new.py": "", "README.md": ""})
    archive.archive(run := fill(), code)
    (note,) = maintenance.pack(run, tmp_path / "shared").notes
    with store(tmp_path / "theirs"):
        maintenance.merge(tmp_path / "shared")
        assert archive.ls(run) == ["README.md", "docs/guide.md", "new.py", "train.py"]
        assert list(archive.left_out(run)) == ["notes.txt"] and "notes.txt" in note
    report = maintenance.pack(run, tmp_path / "cold", remove=True)
    assert report.removed == [run] and "notes.txt" in report.notes[0]
    assert b"my salary" in read_all(tmp_path / "cold")


def test_a_run_is_not_removed_for_an_earlier_pack_that_was_cleaned(tmp_path):
    gone, run = fill(), fill()
    files.add(run, "config.yaml", f"password: {SECRET}\n")
    maintenance.pack("main/7", tmp_path / "pack")
    runs.delete(gone)
    for private in (False, True):
        report = maintenance.pack("main/7", tmp_path / "pack", remove=True, private=private)
        assert report.removed == [] and "differs" in report.problems[0]


def test_weights_that_lost_their_metadata_are_in_a_pack_that_is_the_only_copy(tmp_path):
    files.path(run := fill(), "snapshots/000001.json").unlink()
    weights = files.path(run, "snapshots/000001.safetensors").read_bytes()
    assert maintenance.pack(run, tmp_path / "pack", remove=True).removed == [run]
    assert weights in members(tmp_path / "pack").values()


def test_a_stored_log_is_read_with_only_its_secrets_hidden():
    lines = ["Config:", "\twandb:", "\t  key: @", "\tlr: 1", "HEAD auth: something-long?"]
    lines += ["HEAD root: 100 tokens", "HEAD root: {'api_tokens': ['@']} pwd=@"]
    text = "\n".join(lines).replace("HEAD", "2027-01-01T00:00:01.000000Z INFO")
    log_unchecked(run := runs.new_run(), text.replace("@", SECRET))
    assert logs.read(run).partition("root: ")[2] == text.replace("@", "[redacted]") + "\n"


def test_a_later_cleaned_log_is_set_aside_and_replaces_nothing(root, tmp_path):
    log_unchecked(run := fill(), f"db_pass={SECRET}")
    earlier = shutil.copytree(root, tmp_path / "earlier")
    with open(log := files.path(run, "logs/old.log"), "a") as file:
        file.write("2027-01-01T00:00:01.000000Z INFO root: later on\n")
    os.utime(log, (2e9, 2e9))
    maintenance.pack(run, tmp_path / "pack")
    with store(earlier):
        assert len(maintenance.merge(tmp_path / "pack").conflicts) == 1
        assert SECRET in files.path(run, "logs/old.log").read_text()
        assert b"later on" in read_all(files.path(run, "conflicts"))


def test_a_secret_is_found_wherever_a_large_file_is_cut_into_blocks(tmp_path):
    key = (
        "-----BEGIN RSA PRIVATE "
        + f"KEY-----\n{SECRET * 3}\n{SECRET}\n-----END RSA PRIVATE KEY-----\n"
    )
    part = f"{key}wandb:\n  project: é\n  key: {SECRET}\n" + "lr: 0.1\n" * 7
    files.add(run := fill(), "big.txt", part * 6000)
    maintenance.pack(run, tmp_path / "pack")
    (text,) = (v for k, v in members(tmp_path / "pack").items() if k.endswith("content.txt"))
    assert SECRET.encode() not in text
    assert text.count(b"[redacted]") == 12_000 and text.decode().count("é\n") == 6000


def test_a_dry_run_says_what_the_real_one_does_and_changes_nothing(root, tmp_path):
    (cold := tmp_path / "cold").mkdir()
    run, file = fill(parent=fill("other")), cold / "pack.tar.gz"
    before = kept(root)
    planned = maintenance.pack(run, file, remove=True, dry_run=True)
    printed = CliRunner().invoke(app, ["pack", run, str(file), "--remove", "--dry-run"]).output
    assert "would hold 1 run" in printed and f"Would move {run}" in printed
    assert kept(root) == before and not os.listdir(cold)
    done = maintenance.pack(run, file, remove=True)
    assert vars(planned) == vars(done) | {"size": 0} and done.removed == [run]
    files.add(other := fill(), "config.yaml", f"password: {SECRET}\n")
    with pytest.raises(TrackingError, match="config.yaml; pack it whole with --private"):
        maintenance.pack(other, cold / "other", remove=True, dry_run=True)


def import_config(folder, text, **params):
    put(folder, {"config.yaml": text, "metrics.csv": "step,loss\n1,2\n"})
    report = migrations.folders(folder, params=params, progress=False)
    return runs.info([*report.changed, *report.unchanged][0])["params"]


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ('password: @\nlogin: "${password}"', {}),
        ('password: @\nlogin: "me:${password}"', {"password": None}),
        ("password: &p @\nlogin: *p", {}),
        ("password: &p @\nlogin: *p", {"password": None}),
        ("base: @\npassword: ${base}", {}),
        ("hook: @", {"hook": None}),
        ("hook: @", {"hook": "other", "config_hook": None}),
        ("wandb: {key: @}", {"wandb": "off"}),
        ("auth: {ticket: @}", {"auth.ticket": "none"}),
    ],
)
def test_an_import_stores_no_copy_of_a_secret(root, tmp_path, text, given):
    import_config(tmp_path / "old", f"lr: 1\n{text}".replace("@", SECRET), **given)
    assert SECRET.encode() not in read_all(root) and runs.info(-1)["params"]["lr"] == 1


def test_a_configs_nodes_are_not_the_searchs(tmp_path):
    assert import_config(tmp_path / "a", "nodes: 2") == {"config_nodes": 2}
    assert import_config(tmp_path / "a", "nodes: 2", nodes=64) == {"nodes": 64, "config_nodes": 2}
    assert import_config(tmp_path / "b", "nodes: 8", nodes=8) == {"nodes": 8}


@pytest.mark.parametrize("way", ["delete", "rename", "overwrite"])
def test_a_migration_erases_a_secret_and_undo_says_so(root, way):
    def migrate(run, info):
        value = info["params"].pop("db_pass")
        info["params"] |= {"rename": {"x": value}, "overwrite": {"db_pass": "[redacted]"}}.get(
            way, {}
        )

    home = files.path(run := fill())
    store_unchecked(home / "run.json", params={"db_pass": SECRET, "lr": 1})
    put(home, {"conflicts/0123456789ab/run.json": (home / "run.json").read_text()})
    planned = migrations.apply("out", migrate, dry_run=True, progress=False)
    assert SECRET not in str(planned) and runs.info(run)["params"]["db_pass"] == SECRET
    report = migrations.apply("out", migrate, progress=False)
    assert report.changed == [run] and "undo cannot restore" in str(report)
    assert SECRET.encode() not in read_all(root)
    assert ("db_pass" in runs.info(run)["params"]) == (way == "overwrite")
    undone = migrations.undo("out", progress=False)
    assert runs.info(run)["params"] == {"db_pass": "[redacted]", "lr": 1}
    assert ("comes back as [redacted]" in str(undone)) == (way != "overwrite")


def test_redacting_reaches_every_copy_and_leaves_a_sound_run(root, tmp_path):
    run = fill(params={"notify": SECRET, "lr": 0.1})
    put(code := tmp_path / "code", {"a.py": f"send('{SECRET}')\n", "notes.txt": "mine"})
    archive.archive(run, code), files.add(run, code / "a.py"), log_unchecked(run, SECRET)
    files.add(run, "secrets.yaml", "a: b"), storage.annotate(run, 0, to=SECRET)
    stats.rename(run, "loss", "next_token")
    migrations.apply("tidy", lambda run, info: info["params"].pop("notify"), progress=False)
    before = kept(root)
    planned = maintenance.redact(run, ["notify"], dry_run=True)
    assert kept(root) == before and planned == maintenance.redact(run, ["notify"])
    assert SECRET.encode() not in read_all(root) and maintenance.check() == []
    assert archive.show(run, "a.py") == "send('[redacted]')\n" and "notes.txt" in archive.ls(run)
    assert list(files.ls(run).name) == ["a.py"] and maintenance.redact(run).changed == {}
    assert "comes back as [redacted]" in str(migrations.undo("tidy", progress=False))
    with pytest.raises(NotFoundError, match="under 'notfy'"):
        maintenance.redact(run, ["notfy"])
    storage.save_snapshot(run, {"api_key": SECRET})
    result = CliRunner().invoke(app, ["redact", run])
    assert result.exit_code == 1 and "000002.safetensors has a secret" in result.output
    assert storage.load_snapshot(run) == {"api_key": SECRET}


def test_a_jobs_source_keeps_the_secrets_that_it_needs(root, tmp_path, monkeypatch):
    put(code := tmp_path / "code", {"secrets.yaml": SECRET, "a.py": f"token = '{SECRET}'"})
    monkeypatch.chdir(code)
    name = jobs.submit("cmp secrets.yaml " + str(code / "secrets.yaml"), archive=True)
    jobs.Supervisor(cpus=1).work()
    assert jobs.job(name).status == "succeeded"
    assert (root / "jobs" / name / "source/a.py").read_text() == f"token = '{SECRET}'"
    assert archive.archive(runs.new_run(), code).files == ["a.py"]


def test_the_next_import_mends_what_a_release_made_of_a_config(root, tmp_path, monkeypatch):
    text = f"nodes: 2\nhook: {SECRET}\nlogin: ${{password}}\npassword: {SECRET}x\n"
    as_released = {
        "nodes": 2,
        "config_hook": SECRET,
        "login": f"{SECRET}x",
        "password": "[redacted]",
    }
    with monkeypatch.context() as patch:
        patch.setattr(
            "tracking.migrations._importers.folders.configs.combine_params", lambda *_: as_released
        )
        assert import_config(tmp_path / "old", text, hook=None) == as_released
    hidden = dict.fromkeys(("login", "password"), "[redacted]")
    assert import_config(tmp_path / "old", text) == {"config_nodes": 2, **hidden}
    assert len(runs.select("*")) == 1 and SECRET.encode() not in read_all(root)
