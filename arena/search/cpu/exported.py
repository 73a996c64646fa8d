"""Runs any module outside torch, on one thread, so that each core can run its own.

A convolutional network runs in our own kernel, if that has all of its layers. The rest run in ONNX
Runtime. Their architecture is exported once, with its weights as inputs. Each network then gets a
session with its own weights as constants, which lets the runtime fold batch norms and pick layouts.
"""

from __future__ import annotations

import contextlib
import io
import threading
import warnings
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import torch
from torch import nn

from ..._kernels import hardware
from ..._params import FULL_PRECISION
from ...networks.examining import check_rows
from ...networks.models import Model, use_eval_mode
from ...networks.onnx_network import OnnxNetwork, Session
from ...networks.outputs import Evaluate, Reading, agree
from ...networks.positions import Positions, sample_positions
from ...worlds import World
from .convnets.tracing import trace_program
from .evaluations import CachedNetwork

_TRACED = 8  # the rows that a module is traced with
_GAMES, _POSITIONS = 32, 512  # on which a module that runs in torch is checked, row by row


class _UnfitError(Exception):
    """The module has to run in torch, for this reason."""


_lock = threading.RLock()  # torch's exporter has global state
_graphs: dict[Any, bytes | None] = {}  # by architecture and game. None runs in torch
_blind: set[Any] = set()  # those architectures and games whose code reads no values
_samples: dict[Any, torch.Tensor] = {}  # by game: real positions, on which each network is checked
_sessions: weakref.WeakKeyDictionary[nn.Module, tuple[Hashable, Evaluate, Evaluate]]
_sessions = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def _quieten_exporter() -> Iterator[None]:
    """Turns off attention's fused path, which has no export, and all that the exporter prints."""
    fused, log = torch.backends.mha.get_fastpath_enabled(), torch._C._jit_onnx_log
    torch.backends.mha.set_fastpath_enabled(False)
    torch._C._jit_onnx_log = lambda *_: None  # it ignores the switch that is meant for this
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
        torch._C._jit_onnx_log = log


def _export(network: nn.Module, obs: torch.Tensor, *, fixed: bool) -> bytes:
    """If `fixed`, the graph takes _TRACED rows and no other number, as after `len(obs)`."""
    # The tracing exporter takes a fifth of a second, and the newer one several seconds.
    file, names = io.BytesIO(), ["obs", "logits", "values"]
    with _quieten_exporter():
        torch.onnx.export(
            network,
            (obs[torch.arange(_TRACED) % len(obs)],),
            file,  # type: ignore[arg-type]
            input_names=names[:1],
            output_names=names[1:],
            dynamic_axes=None if fixed else {name: {0: "rows"} for name in names},
            export_params=False,
            do_constant_folding=False,
            dynamo=False,
        )
    return file.getvalue()


def _run_in_session(graph: bytes, network: nn.Module, reading: Reading) -> Evaluate:
    """Returns a function that runs the graph with these weights, and holds no network."""
    import onnx

    proto, state = onnx.load_from_string(graph), network.state_dict()
    for name in [entry.name for entry in proto.graph.input[1:]]:
        proto.graph.initializer.append(onnx.numpy_helper.from_array(state[name].numpy(), name))
    del proto.graph.input[1:]
    session = Session(proto.SerializeToString())
    return lambda obs: reading.apply(*session(obs))


def _reads_values(network: nn.Module, obs: torch.Tensor) -> bool:
    """Tells whether a module's Python code needs a tensor's values, which a trace would freeze.

    It does if it cannot run on tensors that hide them. Each of two kinds also fails in a few
    harmless cases, so one success is enough. The second takes a second or two to import.
    """
    with _quieten_exporter():
        with contextlib.suppress(Exception):
            torch.vmap(network, randomness="different")(obs.clone()[None])
            return False
        from torch._subclasses import FakeTensorMode

        with contextlib.suppress(Exception), FakeTensorMode(allow_non_fake_inputs=True) as mode:
            network(mode.from_tensor(obs))
            return False
    return True


def _translate_module(model: Model, world: World, key: tuple[Any, Any]) -> Evaluate | None:
    """Returns a function that agrees with the module on real positions. It exports if it must."""
    network, known = model.module, _graphs.get(key)
    assert network is not None
    if (obs := _samples.get(key[1])) is None:
        obs = _samples[key[1]] = sample_positions(world).obs.cpu()
    expected = model(obs.clone(), world.n_actions)
    if any(output.isnan().any() for output in expected):  # the search will say so
        return None
    if model.describe_architecture() != key[0]:
        raise _UnfitError("a call changes its attributes")
    if key not in _blind and _reads_values(network, obs):
        raise _UnfitError("its Python code reads tensors' values")
    _blind.add(key)
    program = trace_program(network, obs, model.reading)
    if program and agree(program(obs.numpy()), expected):
        return program
    for fixed in (None, False, True) if known else (False, True):
        try:
            graph = known if known and fixed is None else _export(network, obs, fixed=bool(fixed))
            session = _run_in_session(graph, network, model.reading)
            if agree(session(obs.numpy()), expected):
                _graphs[key] = graph
                return session
            reason = "its export gives other outputs"
        except Exception as error:
            if hardware.is_out_of_memory(error):  # which is no reason to run it in torch for good
                raise MemoryError(str(error)) from error
            reason = f"it will not export ({' '.join(str(error).split()):.150})"
    raise _UnfitError(reason)


def make_evaluator(model: Model, world: World) -> Evaluate | None:
    """Returns a function that runs the network as it is now, or None if that takes torch.

    Any thread may call the function, and it remembers its answers.
    """
    reading, sizes = model.reading, (tuple(world.obs_shape), world.n_actions)
    if isinstance(saved := model.network, OnnxNetwork):
        new = CachedNetwork(lambda obs: reading.apply(*saved.run_heads(obs)), world.n_actions)
        return saved.evaluators.setdefault(reading, new) if saved.fits(*sizes) else None
    network, tensors = model.module, model.list_tensors().values()
    is_single = all(t.dtype == torch.float32 for t in tensors if t.is_floating_point())
    is_rounded = model.precision != FULL_PRECISION or torch.is_autocast_enabled("cpu")
    if network is None or is_rounded or not (is_single and model.is_on_cpu() and world.n_envs):
        return None
    with _lock, use_eval_mode([model]):
        if (type(network), sizes) in _graphs:
            return None
        key = model.describe_architecture(), (sizes, type(world), getattr(world, "rules", ""))
        if _graphs.get(key, True) is None:
            return None
        version = key, reading, model.compute_checksum()
        if network in _sessions and _sessions[network][0] == version:
            # Its result may also depend on something that cannot be seen, such as a global.
            _, session, cached = _sessions[network]
            obs = world[torch.tensor([0, 0], device=world.seats.device)].obs.cpu()
            if agree(session(obs.numpy()), model(obs.clone(), world.n_actions)):
                return cached
        try:
            if (fresh := _translate_module(model, world, key)) is None:
                return None
        except _UnfitError as error:
            many = sample_positions(world, _GAMES, _POSITIONS)  # since a branch may be rare
            check_rows(model, Positions(many.obs.cpu(), many.valid), range(len(many.obs)))
            # By its class, if its attributes change and it would never have this key again.
            is_steady = model.describe_architecture() == key[0]
            _graphs[key if is_steady else (type(network), sizes)] = None
            message = f"{type(network).__name__} runs in torch, which is slower, since {error}."
            warnings.warn(message, stacklevel=2)
            return None
        _sessions[network] = version, fresh, CachedNetwork(fresh, world.n_actions)
        return _sessions[network][2]
