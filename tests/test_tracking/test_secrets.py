import argparse
import base64
import collections
import dataclasses
import json
import logging
import pprint
import random
import re
import string
import types
import warnings
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf

from tracking import logs, runs, storage

pytestmark = pytest.mark.usefixtures("quick_runs")

NAMES = ["api_key", "password", "hfToken", "client_secret", "Authorization", "X-Api-Key", "auth"]
NAMES += ["secrets", "api_keys", "passwords", "access_tokens", "wandb_key"]


def fields(name, value):
    name = name.replace("-", "_")
    return dataclasses.make_dataclass("Config", [name, "lr"])(value, 0.1)


# Ways to hold text, to give that a name, and to hold the result.
HOLDERS = [
    lambda text: text,
    lambda text: text.encode(),
    lambda text: Path(text),
    lambda text: ("user", text),
    lambda text: [1, 2, text],
    lambda text: {text},
    lambda text: frozenset([text.encode()]),
    lambda text: {7: text},
    lambda text: {"prod": [(text,)]},
    lambda text: np.array(["a", text]),
    lambda text: OmegaConf.create([text]),
]
NAMERS = [
    lambda name, value: {name: value},
    lambda name, value: {name: value, 1: 2},
    lambda name, value: {name: value, "$": 2},
    lambda name, value: {name.encode(): value},
    lambda name, value: collections.OrderedDict({name: value}),
    lambda name, value: [(name, value)],
    lambda name, value: ["train.py", f"--{name}", value],
    lambda name, value: argparse.Namespace(**{name.replace("-", "_"): value}),
    lambda name, value: types.SimpleNamespace(**{name: value}),
    lambda name, value: collections.namedtuple("Db", ["a", name.replace("-", "_"), "b"])(
        1, value, 2
    ),
    fields,
]
WRAPPERS = [
    lambda value: [0, value],
    lambda value: (value,),
    lambda value: {"inner": value},
    lambda value: {(1, 2): value},
    lambda value: argparse.Namespace(inner=value),
    lambda value: fields("inner", value),
]
TEXTS = [
    "Authorization: Basic {}",
    "curl -H 'authorization: token {}' host",
    'Proxy-Authorization: Digest username="me", response="{}"',
    "Cookie: theme=dark; session={}",
    "Bearer {}",
    "upload --api-key {} --quick",
    "API key: {}",
    "{{'hub/token': '{}'}}",
    "host=db;Password={};port=1",
    '{{"api_key": "two words {}"}}',
    "https://me:{}@example.invalid/a",
    "https://example.invalid/?access_token={}",
    "hf_{}",
]


def planted(rng, secret, monkeypatch):
    """Returns a value that holds a secret, which is known by its name, text or variable."""
    way, hold = rng.choice(["name", "name", "text", "variable"]), rng.choice(HOLDERS)
    if way == "name":
        value = rng.choice(NAMERS)(rng.choice(NAMES), hold(secret))
    else:
        if way == "variable":
            monkeypatch.setenv("SERVICE_TOKEN", secret)
        text = rng.choice(TEXTS).format(secret) if way == "text" else f"see {secret}"
        value = text if "//" in text else hold(text)  # a path would fold a URL's slashes
        value = {text: 1} if rng.random() < 0.2 else value
    for _ in range(rng.randrange(3)):
        value = rng.choice(WRAPPERS)(value)
    return value


def on_disk(folder):
    data = b"\n".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    return b"\n".join([data, *map(base64.b64decode, re.findall(rb'"\$bytes": "(.*?)"', data))])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Stored .redacted.")
def test_no_planted_secret_reaches_the_disk(root, monkeypatch):
    rng = random.Random(0)
    for _ in range(200):
        secret = "".join(rng.choices(string.ascii_letters + string.digits, k=24))
        value = planted(rng, secret, monkeypatch)
        assert secret in repr(value)
        run = runs.new_run(params={"x": value, "plain": "left alone"}, note=value)
        with runs.update(run) as info:
            info["later"] = value
        storage.annotate(run, storage.save_snapshot(run, None, x=value), y=value)
        with pytest.raises(KeyError), logs.to_run(run):
            logging.info(value)
            logging.info("Config: %s and more", [value])
            logging.info(pprint.pformat(value, width=120))
            raise KeyError([value])
        data = on_disk(root / "runs" / run)
        assert secret.encode() not in data, value
        assert data.count(b"[redacted]") >= 9 and b"left alone" in data


def logged(message, logger="mine"):
    with logs.to_run(run := runs.new_run()):
        logging.getLogger(logger).info(message)
    return logs.read(run).split(": ", 1)[1].replace("\n\t", "\n")[:-1]


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        lambda config: json.dumps(config, indent=2),
        lambda config: json.dumps(json.dumps(config)),
        lambda config: pprint.pformat(config, width=20),
        lambda config: OmegaConf.to_yaml(config),
    ],
)
def test_a_logged_config_loses_its_secrets_and_nothing_else(spell):
    config = {"password": 'SECRET it\'s a "SECRET" phrase SECRET.', "first": "resnet50-base"}
    config["hub"] = {"token": ["SECRET-one", "SECRET-two"], "last": "organization"}
    text = logged(spell(config))
    assert "SECRET" not in text and "resnet50-base" in text and "organization" in text


@pytest.mark.parametrize(
    "message",
    [
        "token: 5 step 1000 loss 0.25",
        "pad_token='<|padding|>' max_tokens=100000000 key=validation author: Somebody",
        "next_token=tensor([[15496, 11, 995]]) if token == 'something'",
        "Namespace(authorization=None, model='resnet50-base')",
        "embeddings ['token', 'position'] in /data/token=wordpiece/a",
        "loss per token: 0.12345678, ms/token: 12.345678ms {'sec/token': 1.23456e-05}",
        "Unexpected token: identifier",
        "Epoch 3\ntoken: 17 acc 0.9 loss 1.2",
        "image_token='<|image_pad|>' special_tokens=['something'] image_key='observation'",
    ],
)
def test_ordinary_text_is_kept(message):
    assert logged(message, "auth") == message
    assert runs.info(runs.new_run(params={"x": message}))["params"] == {"x": message}


def test_what_describes_a_secret_is_kept():
    login = collections.namedtuple("Login", "user password host")
    params = {
        "auth": {"method": "kerberos-v5", "ticket": "abcd-dummy-1234"},
        "env": [{"name": "API_KEY", "value": "abcd1234"}, {"name": "CITY", "value": "Amsterdam"}],
        "db": {login("somebody", "abcd1234", "localhost")},
        "image_token": "<|image_pad|>",
    }
    with pytest.warns(UserWarning, match="in 'ticket', 'value', 'db'"):
        run = runs.new_run(params=params)
    assert runs.info(run)["params"] == {
        "auth": {"method": "kerberos-v5", "ticket": "[redacted]"},
        "env": [{"name": "API_KEY", "value": "[redacted]"}, params["env"][1]],
        "db": {("somebody", "[redacted]", "localhost")},
        "image_token": "<|image_pad|>",
    }


def test_hidden_values_keep_their_containers_and_the_warning_holds_no_secret():
    keys = ["hf_" + letter * 30 for letter in "ab"]
    params = {"auth": ("me", b"1234" * 2), "quota": dict.fromkeys(keys, 1), "password": 12345678}
    with warnings.catch_warnings(record=True, action="always") as caught:
        run = runs.new_run(params=params | {"parts": ["token", "position"]})
    assert runs.info(run)["params"] == {
        "auth": ("me", b"[redacted]"),
        "quota": {"[redacted]": 1, "[redacted] 1": 1},
        "password": "[redacted]",
        "parts": ["token", "position"],
    }
    assert [str(warning.message) for warning in caught] == [
        "Stored [redacted] for what looks like a secret in 'auth', 'quota', 'password'."
    ]


def test_a_pair_that_starts_with_token_is_hidden_if_a_token_follows():
    with pytest.warns(UserWarning, match="redacted"):
        run = runs.new_run(params={"pairs": [["token", "Zq8sK2mPx71LwJ0a"], ["token", "word"]]})
    assert runs.info(run)["params"]["pairs"] == [["token", "[redacted]"], ["token", "word"]]
