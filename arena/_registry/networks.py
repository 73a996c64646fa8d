"""Builds the network that a run names, from the run's params."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import nn

from tracking._shared import find_param_paths, flatten_params, get_user_errors

from .._errors import ArenaError, describe_failure
from .._params import DEFAULT_NETWORK, LANGUAGE, ONNX, SB3
from ..agents import FCModel, LanguageAgent, ResNet
from ..agents.language import agent as language
from ..networks import sb3
from ..networks.fc_model import RELU_LAST
from ..networks.onnx_network import OnnxNetwork
from ..worlds import World
from . import plugins, tables
from .tables import NETWORK, Entry

_TRAINABLE = {DEFAULT_NETWORK: Entry(FCModel), "resnet": Entry(ResNet)}
_STORED = {
    LANGUAGE: Entry(LanguageAgent, language.VERSION),
    ONNX: Entry(OnnxNetwork),
    SB3: Entry(sb3.rebuild_policy, outputs="policy"),
}
SIZES, USUAL = ("obs_shape", "n_actions"), ("width", "depth")
_USUAL_VALUES = {"width": 64, "depth": 2}


def _name_factory(factory: Any) -> str:
    return getattr(factory, "__name__", "factory")


def _get_keyword(param: str) -> str:
    """Returns the keyword that a param is passed by: `channels` for `model.channels`."""
    return param.rpartition(".")[2]


def _get_signature(factory: Callable[..., Any]) -> inspect.Signature:
    found = inspect.signature(factory)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return inspect.Signature(bare)


def _get_defaults(factory: Callable[..., Any]) -> dict[str, Any]:
    taken = _get_signature(factory).parameters
    return {name: p.default for name, p in taken.items() if p.default is not p.empty}


def _list_own_arguments(factory: Callable[..., Any]) -> tuple[str, ...]:
    """Returns the arguments that are likely to be a run's params, for advice."""
    names = [k for k, p in _get_signature(factory).parameters.items() if p.kind.name[:3] != "VAR"]
    return tuple(name for name in names if name not in SIZES)


def _build_call(
    factory: Callable[..., Any], sizes: Sequence[Any], values: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Returns the arguments that give a constructor `values`, and those of the SIZES that it takes.

    It gets both by position if it starts with two arguments of other names that would otherwise
    have no value. If not, it gets by name those that it has names for.
    """
    named = {_get_keyword(name): value for name, value in values.items()}
    taken = _get_signature(factory).parameters
    places = [p for p in taken.values() if p.kind < p.KEYWORD_ONLY][:2]
    open_places = [p for p in places if p.name not in named and p.default is p.empty]
    spread = any(p.kind is p.VAR_POSITIONAL for p in open_places)
    by_name = {k: v for k, v in zip(SIZES, sizes, strict=True) if k in taken and k not in named}
    if len(by_name) < 2 and (len(open_places) == 2 or spread):
        return tuple(sizes), named
    return (), by_name | named


def _check_call(factory: Callable[..., Any], call: Any, expected: Sequence[str], fix: str) -> None:
    name, signature = _name_factory(factory), _get_signature(factory)
    try:
        signature.bind(*call[0], **call[1])
    except TypeError as error:
        raise ArenaError(
            f"Expected {name}({', '.join(expected)}), but it is {name}{signature} ({error}); {fix}."
        ) from None


def check_positions(factory: Callable[..., Any], names: Sequence[str], fix: str = "") -> None:
    """Raises, with the signature that was expected, unless `factory` takes these by position."""
    _check_call(factory, (names, {}), names, fix or "register a function that takes those")


def check_constructor(factory: Callable[..., Any], params: Sequence[str] | None) -> None:
    """Raises, with the signature that was expected, if a network could not be built."""
    if params is None:
        fix = f"name the run's params that it takes, as in params={_list_own_arguments(factory)}"
        return check_positions(factory, (*SIZES, *USUAL), fix)
    expected = [*SIZES, *(f"{_get_keyword(param)}=…" for param in params)]
    fix = "change params, or register a function that takes those and builds it"
    _check_call(factory, _build_call(factory, SIZES, dict.fromkeys(params)), expected, fix)


def get_network(params: Mapping[str, Any]) -> Entry:
    """Returns the entry of the params' network, or raises an error that says what to pass."""
    name = tables.get_name(NETWORK, params)
    if entry := tables.find(NETWORK, params) or (_TRAINABLE | _STORED).get(name):
        return entry
    known = dict.fromkeys([*_TRAINABLE, *tables.list_names(NETWORK)])
    raise tables.make_missing_error(NETWORK, params, " or ".join(known))


def is_stored(entry: Entry) -> bool:
    """Tells whether a network is whole in its checkpoints, as ONNX and language models are."""
    return entry in _STORED.values()


def list_network_params(params: Mapping[str, Any]) -> tuple[str, ...]:
    return USUAL if (names := get_network(params).params) is None else names


def add_network_defaults(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a new run's params, with the default of each that its network takes and they lack."""
    entry, known = get_network(params), {**flatten_params(params), **params}
    if entry.params is None:
        return {**params, **{name: params.get(name, _USUAL_VALUES[name]) for name in USUAL}}
    defaults = _USUAL_VALUES | _get_defaults(entry.factory)
    lacking = (name for name in entry.params if not find_param_paths(name, known))
    added = {name: defaults.get(_get_keyword(name)) for name in lacking}
    return {**params, **{n: v for n, v in added.items() if isinstance(v, int | float | str)}}


def get_network_arguments(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the run's value of each param that its network was registered with.

    One that the run lacks is left out, if the constructor has a default for it.
    """
    entry, found = get_network(params), {}
    known = {**flatten_params(params), **params}
    valued = [name for name, value in known.items() if value is not None]
    for name in entry.params or ():
        paths = find_param_paths(name, valued) or find_param_paths(name, known)
        if any(known[path] != known[paths[0]] for path in paths):
            raise ArenaError(
                f"The param {name} could be {' or '.join(paths)}; in register_network's params, "
                f"write it in full, as {paths[0]!r}."
            )
        if paths:
            found[name] = known[paths[0]]
        elif _get_keyword(name) not in _get_defaults(entry.factory):
            has = ", ".join(k for k, v in known.items() if v is not None and k != tables.PROVIDERS)
            raise ArenaError(
                f"The network {params[NETWORK]} needs the param {name}, but the run has only "
                f"{has:.300}; give it with -p {name}=VALUE."
            )
    return found


def _advise_on_sizes(params: Mapping[str, Any], entry: Entry) -> str:
    """Returns advice for a network that takes width and depth, if the run lacks either."""
    if entry.params is not None or all(params.get(name) is not None for name in USUAL):
        return ""
    name = tables.get_name(NETWORK, params)
    if tables.find(NETWORK, params):
        own = _list_own_arguments(entry.factory)[-2:]
        return f"The run has no width or depth; register {name} with params={own}."
    return (
        f"eelo's own network {name} needs a width and a depth, which the run lacks; for a network "
        "of yours, import the run with -p network=NAME, and pass --plugin FILE."
    )


def make_network(params: Mapping[str, Any], world: World, state: Any = None) -> nn.Module:
    """Builds the params' network, untrained. A checkpoint in `state` picks `FCModel`'s block."""
    entry, sizes = get_network(params), (tuple(world.obs_shape), world.n_actions)
    if is_stored(entry):
        raise ArenaError(f"A network of the kind {params[NETWORK]} cannot be trained in this way.")
    args, kwargs = (*sizes, *map(params.get, USUAL)), dict[str, Any]()
    if entry.params is not None:
        args, kwargs = _build_call(entry.factory, sizes, get_network_arguments(params))
    weights = state.get("agent") if isinstance(state, Mapping) else None
    if entry.factory is FCModel and isinstance(weights, Mapping) and RELU_LAST in weights:
        kwargs["relu_first"] = False
    try:
        network = entry.factory(*args, **kwargs)
    except get_user_errors() as error:
        advice = _advise_on_sizes(params, entry)
        if not tables.find(NETWORK, params):
            if advice:
                raise ArenaError(advice) from None
            raise
        given = ", ".join([*map(repr, args), *(f"{k}={v!r}" for k, v in kwargs.items())])
        call = f"{_name_factory(entry.factory)}({given:.200})"
        raise ArenaError(f"{call} failed{describe_failure(error)}. {advice}".strip()) from error
    if not isinstance(network, nn.Module) and not hasattr(network, "load_state_dict"):
        raise ArenaError(
            f"The factory of {params[NETWORK]} returned a {type(network).__name__}; "
            "it must return a torch module."
        )
    plugins.send_by_value()  # a factory may import more
    return network
