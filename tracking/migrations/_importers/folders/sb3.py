"""Reads what a .zip of Stable-Baselines3's says of its training, in the JSON file `data`.

What JSON cannot hold is there as a pickle, beside the text of its attributes. No pickle is loaded.
"""

from __future__ import annotations

import base64
import hashlib
import json
import pickletools
import re
import struct
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

KEY = "sb3"  # the network of such a run, and the key in its `_imported` and in its snapshots
WEIGHTS = "policy.pth"
# What its callbacks and wrappers leave beside the zips, and no run needs.
SIDE_FILE = re.compile(r"(.*\.)?monitor\.csv|.*(replay_?buffer|vec_?normalize).*\.pkl", re.I)

_HYPERPARAMETERS = (
    "learning_rate gamma n_steps batch_size n_epochs gae_lambda clip_range clip_range_vf ent_coef "
    "vf_coef max_grad_norm normalize_advantage target_kl buffer_size learning_starts tau "
    "gradient_steps target_update_interval exploration_fraction exploration_initial_eps "
    "exploration_final_eps n_envs seed"
)
_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")
# The first of these keys that `data` has names the algorithm.
_ALGORITHMS = {
    "clip_range": "PPO",
    "cg_max_steps": "TRPO",
    "gae_lambda": "A2C",
    "n_quantiles": "QRDQN",
    "exploration_fraction": "DQN",
}
# NumPy's names of types, such as `f4`, with `struct`'s.
_NUMBER_FORMATS = {
    f"{kind}{struct.calcsize(code)}": code
    for kind, codes in {"b": "?", "i": "bhiq", "u": "BHIQ", "f": "efd"}.items()
    for code in codes
}


class Training(NamedTuple):
    """What one zip says."""

    architecture: dict[str, Any]  # the params that no further training could change
    hyperparameters: dict[str, Any]
    policy: dict[str, Any]  # all that `arena` needs, besides the weights, to rebuild the policy
    started: int | None  # when the call of `learn` began, which all of that call's zips share
    updates: int | None

    @property
    def design(self) -> str:
        """A digest of the algorithm and the architecture."""
        return hashlib.sha256(json.dumps(self.architecture).encode()).hexdigest()[:10]

    def list_words(self) -> list[str]:
        """Returns words that may tell it from other designs, the most telling first."""
        sizes = "x".join(re.findall(r"\d+", str(self.architecture.get("net_arch"))))
        words = self.architecture.get("algorithm"), sizes, self.architecture.get("activation")
        return [re.sub(r"[\W_]", "", word).lower()[:30] for word in (*words, self.design) if word]


def _get_fields(data: dict[str, Any], key: str) -> dict[str, Any]:
    return fields if isinstance(fields := data.get(key), dict) else {}


def _list_constants(fields: dict[str, Any]) -> list[Any]:
    """Returns the strings, bytes and numbers in an object's pickle, by disassembling it."""
    if ":serialized:" not in fields:
        return []
    opcodes = pickletools.genops(base64.b64decode(fields[":serialized:"]))
    return [argument for _, argument, _ in opcodes if argument is not None]


def _name_class(text: Any) -> str:
    """Returns `a.B` for `<class 'a.B'>`. Other texts may hold an address, which would vary."""
    return found[1] if (found := re.fullmatch(r"<class '([\w.]{1,200})'>", str(text))) else "custom"


def _name_policy(data: dict[str, Any]) -> str:
    """Returns the policy's class with its module. A script's own class is pickled with no name."""
    fields = _get_fields(data, "policy_class")
    texts = [constant for constant in _list_constants(fields) if isinstance(constant, str)]
    return ".".join(texts)[:200] if texts[:-1] == [fields.get("__module__")] else "custom"


def _name_algorithm(data: dict[str, Any], policy: str) -> str | None:
    found = next((name for key, name in _ALGORITHMS.items() if key in data), None)
    modules = f"{policy} {_get_fields(data, 'rollout_buffer_class').get('__module__')}"
    if found == "PPO" and "sb3_contrib.common.maskable." in modules:
        return "MaskablePPO"
    # It alone of the three chooses its buffer without naming a class.
    is_recurrent = "sb3_contrib.common.recurrent." in modules
    if found == "PPO" and (is_recurrent or data.get("rollout_buffer_class", "") is None):
        return "RecurrentPPO"
    return found


def _describe_architecture(data: dict[str, Any], policy: str) -> dict[str, Any]:
    """Returns the policy's params, with the library's defaults if its class is the library's."""
    options, algorithm = _get_fields(data, "policy_kwargs"), _name_algorithm(data, policy)
    found: dict[str, Any] = {"algorithm": algorithm, "policy_class": policy.rpartition(".")[2]}
    if policy.startswith(_LIBRARIES) and algorithm:
        found["net_arch"] = [] if "Cnn" in policy else [64, 64]
        found["activation"] = "ReLU" if algorithm.endswith("DQN") else "Tanh"
        if algorithm == "RecurrentPPO":
            found |= {"lstm_hidden_size": 256, "n_lstm_layers": 1}
    for key in ("net_arch", "lstm_hidden_size", "n_lstm_layers"):
        if options.get(key) is not None:
            found[key] = options[key]
    match found.get("net_arch"):
        case [dict() as heads]:  # an older spelling, which loading and saving again unwraps
            found["net_arch"] = heads
    if "activation_fn" in options:
        found["activation"] = _name_class(options["activation_fn"]).rpartition(".")[2]
    if "features_extractor_class" in options:
        extractor = _name_class(options["features_extractor_class"])
        found["features_extractor"] = extractor.rpartition(".")[2]
    return {name: value for name, value in found.items() if value is not None}


def _read_hyperparameters(data: dict[str, Any]) -> dict[str, Any]:
    """Returns those that are numbers. A schedule counts only if it is constant."""
    found = {}
    for name in _HYPERPARAMETERS.split():
        schedule = str(_get_fields(data, name).get("value_schedule"))
        if constant := re.fullmatch(r"ConstantSchedule\(val=(\d+\.?\d*(e-\d+)?)\)", schedule):
            found[name] = float(constant[1])
        elif isinstance(data.get(name), int | float):
            found[name] = data[name]
    return found


def _describe_space(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns a space's kind, and its shape. That of a `Discrete` is of its one-hot form."""
    kind = _name_class(fields.get(":type:")).rpartition(".")[2]
    if kind == "Discrete":
        return {"kind": kind, "shape": [int(fields["n"])], "start": int(fields.get("start", 0))}
    return {"kind": kind, "shape": [*map(int, fields.get("_shape") or fields.get("shape") or ())]}


def _is_image(fields: dict[str, Any]) -> bool:
    """Tells whether a space is an image by the library's `is_image_space`."""
    bounds = [set(re.findall(r"\d+", str(fields.get(end)))) for end in ("low", "high")]
    has_planes = len(_describe_space(fields)["shape"]) == 3
    return has_planes and fields.get("dtype") == "uint8" and bounds == [{"0"}, {"255"}]


def _read_array(fields: dict[str, Any]) -> list[float]:
    """Returns the numbers of a pickled array, or none for anything else."""
    if _name_class(fields.get(":type:")) != "numpy.ndarray":
        return []
    constants = _list_constants(fields)
    code = next((c for c in constants if isinstance(c, str) and c in _NUMBER_FORMATS), None)
    buffers = [constant for constant in constants if isinstance(constant, bytes | bytearray)]
    if not (code and buffers):
        return []
    return [float(x) for (x,) in struct.iter_unpack(f"<{_NUMBER_FORMATS[code]}", buffers[-1])]


def _seems_normalised(data: dict[str, Any]) -> bool:
    """Tells whether `VecNormalize` changed the observations, of which the zip keeps no record.

    That the last differs from the last "original" is not enough. The original is the one before
    in a plain DQN, and the first of all in a PPO that normalises only its rewards. But normalising
    leaves few numbers as they were, and makes fractions that a board does not hold.
    """
    last, original = (
        _read_array(_get_fields(data, k)) for k in ("_last_obs", "_last_original_obs")
    )
    if not (last and original):  # loading forgets the last
        return bool(original) and "gae_lambda" in data
    kept = sum(new == old != 0 for new, old in zip(last, original, strict=False))
    known = set(original)
    return sum(not (x in known or (x * 256).is_integer()) for x in last) > kept


def _describe_policy(data: dict[str, Any], policy: str) -> dict[str, Any]:
    options, space = _get_fields(data, "policy_kwargs"), _get_fields(data, "observation_space")
    classes = {"activation": "activation_fn", "extractor": "features_extractor_class"}
    lstm = options.get("lstm_kwargs") or {}
    return {
        "class": policy,
        **{name: _name_class(options[key]) for name, key in classes.items() if key in options},
        "lstm_options": sorted(lstm) if isinstance(lstm, dict) else ["custom"],
        "observations": _describe_space(space),
        "actions": _describe_space(_get_fields(data, "action_space")),
        "scales_images": _is_image(space) and bool(options.get("normalize_images", True)),
        "normalised": _seems_normalised(data),
    }


def read(path: Path) -> Training | None:
    """Returns what a file says, or None if it is no such zip, or is half written or damaged."""
    if path.suffix.lower() != ".zip":
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
        policy = _name_policy(data)
        return Training(
            _describe_architecture(data, policy),
            _read_hyperparameters(data),
            _describe_policy(data, policy),
            int(data.get("start_time") or 0) or None,
            int(data["_n_updates"]) if "_n_updates" in data else None,
        )
    except Exception:  # zipfile, zlib, json and pickletools each have kinds of their own
        return None
