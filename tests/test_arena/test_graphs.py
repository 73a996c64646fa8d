"""CUDA graphs and launches, as far as they can be tested with no GPU and no Triton."""

import ast
from pathlib import Path

import pytest
import torch
from pretend_cuda import fake_graphs

import arena
from arena.search.gpu import graphs

FIRST, SECOND = torch.device("cuda", 0), torch.device("cuda", 1)


def repeat(events, device=FIRST, fault=None, allocates=True):
    """Returns what three steps lead to. A step that is being captured raises `fault`."""

    def step():
        if events[-1:] not in (["begin"], ["share"]):
            events.append("run")
        elif fault:
            raise fault("the step failed")

    del events[:]
    graphs.repeat(step, 3, device, allocates=allocates)
    return " ".join(events)


def test_graphs_that_allocate_share_a_pool_and_are_freed_under_the_lock():
    with fake_graphs({}) as events:
        assert repeat(events) == "run begin end replay replay"
        assert repeat(events, allocates=False) == "run begin end replay replay free"
        assert repeat(events) == "run share end replay replay free"


@pytest.mark.parametrize(
    ("faults", "fault", "cause"),
    [
        ({"share": RuntimeError, "end": RuntimeError}, None, "share"),
        ({"end": RuntimeError}, None, "end"),
        ({"end": RuntimeError}, RuntimeError, "the step"),
        ({}, ValueError, "the step"),
        ({}, torch.OutOfMemoryError, "the step"),
    ],
)
def test_a_failed_capture_ends_graphs_on_its_device_and_loses_no_step(faults, fault, cause):
    with fake_graphs(now := {}) as events:
        repeat(events)
        now |= faults
        with pytest.warns(UserWarning, match=f"cuda:0 with no CUDA graphs.*: {cause} failed$"):
            assert repeat(events, fault=fault) == "run share end new generator free free run run"
        now.clear()
        assert not graphs._last
        assert repeat(events) == repeat(events, allocates=False) == "run run run"
        assert repeat(events, SECOND) == "run begin end replay replay"


@pytest.mark.filterwarnings("ignore:Searching on")
@pytest.mark.parametrize("broken", [False, True])
def test_an_interrupt_gets_through_and_ends_graphs_only_if_it_broke_the_capture(broken):
    with fake_graphs(now := {}) as events:
        repeat(events)
        now |= {"end": RuntimeError} if broken else {}
        with pytest.raises(KeyboardInterrupt):
            repeat(events, fault=KeyboardInterrupt)
        assert "end" in events and "free unlocked" not in events
        assert not graphs._last and ("replay" in repeat(events)) != broken


def test_a_failed_replay_is_an_error_since_some_steps_have_run():
    with fake_graphs(now := {}) as events:
        repeat(events)
        now["replay"] = RuntimeError
        with pytest.raises(RuntimeError, match="replay failed"):
            repeat(events)
        assert not graphs._last


def test_every_launch_says_whether_to_fuse():
    """Triton's default differs between its releases. A launch looks like `kernel[(grid,)](…)`."""
    launches = {
        f"{path.name}:{node.lineno}": {keyword.arg for keyword in node.keywords}
        for path in Path(arena.__file__).parent.rglob("*.py")
        if "gpu" in str(path.relative_to(Path(arena.__file__).parent))
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript)
        if not isinstance(node.func.slice, ast.Constant)
    }
    assert len(launches) >= 3
    assert [place for place, given in launches.items() if "enable_fp_fusion" not in given] == []
