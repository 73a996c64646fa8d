import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch
from queueing import gone, wait_for

TESTS = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A small Llama with random weights, whose tokens are single characters."""
    transformers, tokenizers = (
        pytest.importorskip("transformers"),
        pytest.importorskip("tokenizers"),
    )
    letters = ["<end>", *map(chr, range(32, 127)), "\n"]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(letters)}, []))
    backend.decoder = tokenizers.decoders.Fuse()
    folder, sizes = tmp_path_factory.mktemp("tiny"), {"hidden_size": 32, "intermediate_size": 64}
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<end>"
    ).save_pretrained(folder)
    config = transformers.LlamaConfig(
        vocab_size=len(letters),
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.1,
        attention_dropout=0.5,
        **sizes,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.fixture
def fake(tmp_path):
    """Describes a stand-in for MoHex, and checks that none of its processes is left."""
    pids = tmp_path / "pids"

    def describe(fault="none", stones=-1):
        words = [sys.executable, "-S", TESTS / "fake_engine.py", fault, stones, pids]
        return f"mohex:command={shlex.join(map(str, words))}"

    describe.pids = lambda: pids.read_text().split() if pids.exists() else []
    yield describe
    wait_for(lambda: all(map(gone, describe.pids())))


@pytest.fixture
def registry(monkeypatch):
    """Starts with nothing registered, leaves nothing behind, and returns the users' entries."""
    monkeypatch.setattr("arena._registry.tables._entries", entries := {})
    monkeypatch.setattr("arena._registry.plugins._ambient_loaded", set())
    monkeypatch.setattr("arena._registry.plugins._folders", set())
    return entries


@pytest.fixture(scope="module")
def playwright():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver


@pytest.fixture(scope="module")
def chromium(playwright):
    """Headless Chromium, which can look up no host."""
    if not (program := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    args = ["--disable-gpu", "--disable-quic", rules]
    with playwright.chromium.launch(executable_path=program, args=args) as browser:
        yield browser


@pytest.fixture(scope="module")
def firefox(playwright):
    """Headless Firefox as users have it, and not Playwright's own build. It can look up no host."""
    if not (program := shutil.which("firefox")):
        pytest.skip("needs Firefox")
    options = {"channel": "moz-firefox", "firefox_user_prefs": {"network.dns.disabled": True}}
    with playwright.firefox.launch(executable_path=program, **options) as browser:
        yield browser
