"""Rebuilds a policy of Stable-Baselines3's in plain torch, from what its import stored."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from .._errors import ArenaError
from .._params import SB3


class _Layout(NamedTuple):
    """Where a class of policy keeps its layers, and what they give."""

    outputs: str
    activation: type[nn.Module]  # the default
    stack: str  # the prefix of an `nn.Sequential` in which linear layers and activations alternate
    head: tuple[str, ...]  # the last layer, if it is not in the stack
    is_recurrent: bool = False


_ACTOR = _Layout("policy", nn.Tanh, "mlp_extractor.policy_net", ("action_net",))
_LAYOUTS = {
    "stable_baselines3.common.policies.ActorCriticPolicy": _ACTOR,
    "sb3_contrib.common.maskable.policies.MaskableActorCriticPolicy": _ACTOR,
    "sb3_contrib.common.recurrent.policies.RecurrentActorCriticPolicy": _ACTOR._replace(
        is_recurrent=True
    ),
    "stable_baselines3.dqn.policies.DQNPolicy": _Layout("q", nn.ReLU, "q_net.q_net", ()),
}
_FLATTEN = "stable_baselines3.common.torch_layers.FlattenExtractor"
_LSTM = "lstm_actor."
_ONLY_TRAINED = (
    "mlp_extractor.value_net.",
    "value_net.",
    "lstm_critic.",
    "critic.",
    "q_net_target.",
)
_PLAIN = (
    "CELU ELU GELU Hardsigmoid Hardswish Hardtanh Identity LeakyReLU LogSigmoid Mish ReLU ReLU6 "
    "SELU SiLU Sigmoid Softplus Softsign Tanh Tanhshrink"
)
_ACTIVATIONS = {f"{getattr(nn, n).__module__}.{n}": getattr(nn, n) for n in _PLAIN.split()}


class RecurrentPolicy(nn.Module):
    """RecurrentPPO's actor. Each tensor of its state is `[n_envs, layers, width]`."""

    def __init__(self, lstm: nn.LSTM, head: nn.Sequential) -> None:
        super().__init__()
        self.lstm, self.head = lstm, head

    def initial_state(self, n_envs: int) -> tuple[Tensor, ...]:
        shape, weight = (
            (n_envs, self.lstm.num_layers, self.lstm.hidden_size),
            next(self.parameters()),
        )
        return weight.new_zeros(shape), weight.new_zeros(shape)

    def forward(self, obs: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, tuple[Tensor, ...]]:
        by_layer = tuple(part.transpose(0, 1).contiguous() for part in state)
        features, by_layer = self.lstm(obs.flatten(1)[None], by_layer)
        return self.head(features[0]), tuple(part.transpose(0, 1) for part in by_layer)


def _explain_policy(about: Mapping[str, Any]) -> str | None:
    """Returns why the policy's layers cannot be rebuilt, if they cannot."""
    if about["class"] not in _LAYOUTS:
        return f"its policy's class is {about['class']}, and eelo rebuilds only an MlpPolicy"
    if about.get("extractor", _FLATTEN) != _FLATTEN:
        return f"its features extractor is {about['extractor']}, which eelo cannot rebuild"
    if "activation" in about and about["activation"] not in _ACTIVATIONS:
        return f"its activation is {about['activation']}, which eelo cannot rebuild"
    if options := [option for option in about["lstm_options"] if option != "dropout"]:
        return f"its LSTM has the option {options[0]!r:.60}, which eelo cannot rebuild"
    return None


def _explain_spaces(
    about: Mapping[str, Any], obs_shape: Sequence[int], n_actions: int
) -> str | None:
    """Returns why the policy saw or did something else in training than it would in this game."""
    seen, actions = about["observations"], about["actions"]
    if actions["kind"] != "Discrete" or actions["start"]:
        return f"its actions are a {actions['kind']} space, and not a Discrete that starts at 0"
    if seen["kind"] not in ("Box", "MultiBinary", "Discrete") or seen.get("start"):
        return f"its observations are a {seen['kind']} space, which eelo does not encode as it did"
    if about["scales_images"]:
        return "its observations were taken for images, which Stable-Baselines3 divides by 255"
    if about["normalised"]:
        return "its observations seem to have been changed by VecNormalize, which the zip lacks"
    fits = tuple(seen["shape"]) in (tuple(obs_shape), (math.prod(obs_shape),))
    if not fits or actions["shape"] != [n_actions]:
        return (
            f"it was trained on observations of shape {tuple(seen['shape'])} with "
            f"{actions['shape'][0]} actions, and the game has {tuple(obs_shape)} with {n_actions}; "
            "check the run's game"
        )
    return None


def _fill_module(module: nn.Module, weights: dict[str, Tensor], prefix: str) -> nn.Module:
    """Moves a module's tensors out of `weights` and into it."""
    own = {key: weights.pop(prefix + key).float() for key in module.state_dict()}
    module.load_state_dict(own, assign=True)
    return module


def _build_actor(
    weights: dict[str, Tensor], layout: _Layout, activation: type[nn.Module], n_inputs: int
) -> nn.Module:
    """Takes the actor's tensors out of `weights`. On the meta device, no random number is drawn."""
    lstm, layers = None, list[nn.Module]()
    if layout.is_recurrent:
        depth = sum(key.startswith(f"{_LSTM}weight_hh_l") for key in weights)
        width = weights[f"{_LSTM}weight_hh_l0"].shape[1]
        _fill_module(lstm := nn.LSTM(n_inputs, width, depth, device="meta"), weights, _LSTM)
        n_inputs = width
    places = (f"{layout.stack}.{i}" for i in itertools.count(0, 2))
    for name in [*itertools.takewhile(lambda p: f"{p}.weight" in weights, places), *layout.head]:
        linear = nn.Linear(n_inputs, len(weights[f"{name}.weight"]), device="meta")
        layers += [activation(), _fill_module(linear, weights, f"{name}.")]
        n_inputs = linear.out_features
    actor = nn.Sequential(nn.Flatten(), *layers[1:])
    return RecurrentPolicy(lstm, actor) if lstm else actor


def rebuild_policy(state: Any, obs_shape: Sequence[int], n_actions: int) -> nn.Module:
    """Returns the actor in a snapshot, with its weights. Its `outputs` are "policy" or "q".

    It takes float observations, and gives one tensor. A recurrent one has `initial_state`.

    Raises:
        ArenaError: If it would compute anything else than the library. Its text follows "since".
    """
    if not isinstance(state, Mapping) or not {SB3, "agent"} <= state.keys():
        raise ArenaError(
            "it does not describe a policy of Stable-Baselines3's; import its .zip with "
            "`tracking migrate folders -p network=sb3`."
        )
    about, weights = state[SB3], dict(state["agent"])
    outputs = (
        "q" if any(key.startswith(("q_net.", "quantile_net.")) for key in weights) else "policy"
    )
    advice = (
        "To play it, write a module that loads its weights and takes the game's observations, call "
        f'register_network(NAME, Class, outputs="{outputs}") in a plug-in, and import the run with '
        "-p network=NAME."
    )
    if cause := _explain_policy(about) or _explain_spaces(about, obs_shape, n_actions):
        raise ArenaError(f"{cause}. {advice}")
    layout = _LAYOUTS[about["class"]]
    activation = _ACTIVATIONS.get(about.get("activation"), layout.activation)
    unusual = "its weights are not those of a plain MlpPolicy"
    try:
        actor = _build_actor(weights, layout, activation, math.prod(obs_shape))
    except (LookupError, RuntimeError):
        raise ArenaError(f"{unusual}. {advice}") from None
    if others := [key for key in weights if not key.startswith(_ONLY_TRAINED)]:
        raise ArenaError(f"{unusual}, as they have {others[0]!r:.60}. {advice}")
    vars(actor)["outputs"] = layout.outputs
    return actor.eval()
