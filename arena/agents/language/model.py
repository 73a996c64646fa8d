"""A causal language model with its tokenizer and a value head, which a snapshot holds whole."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from tracking._shared import import_extra

from ..._errors import ArenaError
from . import readers
from .readers import Answers, Tokens

_QUESTION, _ANSWER = "\ue000", "a1"  # stand-ins, to see where a chat template puts each
_TRIAL = "Moves so far: a1 b2. Legal moves: c3 d4 e5"
_OTHER_MODEL = "use a causal language model of another architecture"
# Keys of a config that can name code or kernels to fetch, as can any that starts with `_`.
_UNSAFE = ("auto_map", "quantization_config", "attn_implementation", "experts_implementation")


def _import_extra(module: str) -> Any:
    return import_extra(module, "lm", "A language model", ArenaError)


@contextlib.contextmanager
def _explain_errors(failure: str, fix: str = _OTHER_MODEL) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each architecture and chat template fails in its own way
        cause = " ".join(str(error).split()[:25]).rstrip(".") or type(error).__name__
        raise ArenaError(f"{failure} ({cause}); {fix}.") from error


def _clean_config(config: Any) -> Any:
    """Returns a stored config without its unsafe keys, and with its infinities as floats again."""
    if isinstance(config, list):
        return [_clean_config(item) for item in config]
    if not isinstance(config, Mapping):
        return config
    if set(config) == {"__float__"}:  # how transformers writes them in JSON
        return float(config["__float__"])
    return {k: _clean_config(v) for k, v in config.items() if k[:1] != "_" and k not in _UNSAFE}


def _read_template(tokenizer: Any) -> tuple[list[str], int]:
    """Returns a tokenizer's `frame` and `end`, as `LanguageModel` has them.

    The end is the first marker, such as `<end_of_turn>`, that the template puts after an answer.
    With no marker it is the next token there, and with nothing there it is the end of the text.
    """
    if not tokenizer.chat_template:
        return [tokenizer.bos_token or "", "\n"], tokenizer.eos_token_id
    # Some templates, such as Qwen's, would otherwise have the model think aloud and not move.
    render = functools.partial(tokenizer.apply_chat_template, tokenize=False, enable_thinking=False)
    chat = [{"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _ANSWER}]
    frame = render(chat[:1], add_generation_prompt=True).split(_QUESTION)
    if len(frame) != 2:
        raise ValueError("its chat template does not show a user's message exactly once")
    text, backend = render(chat, add_generation_prompt=False), tokenizer.backend_tokenizer
    _, answered, tail = text.partition(_QUESTION)[2].partition(_ANSWER)
    # With the answer in front, since many tokenizers add a space at the start of a text.
    encoded = backend.encode(answered + tail, add_special_tokens=False)
    spans = zip(encoded.ids, encoded.offsets, strict=True)
    after = [token for token, (start, _) in spans if start >= len(answered)]
    added = backend.get_added_tokens_decoder()
    markers = [token for token in after if token in added and added[token].content.strip()]
    return frame, (markers or after or [tokenizer.eos_token_id])[0]


class LanguageModel(nn.Module):
    """A transformers model, its tokenizer, and a linear head that values a prompt's position.

    `frame` is the chat template's text before and after a message, and `end` is the token that
    ends its turn. An answer in free text also stops at `eos`, the end of the whole text.
    """

    def __init__(
        self, model: Any, tokenizer: Any, frame: Sequence[str], end: int, eos: int
    ) -> None:
        super().__init__()
        self.model, self.tokenizer, self.frame = model, tokenizer, tuple(frame)
        self.end, self.eos = end, eos
        tokenizer.no_truncation(), tokenizer.no_padding()  # a tokenizer.json may turn these on
        self.value = nn.Linear(model.get_input_embeddings().embedding_dim, 1, device=model.device)
        nn.init.zeros_(self.value.weight), nn.init.zeros_(self.value.bias)
        self.eval()  # dropout would make a move score differently each time

    @classmethod
    def load(cls, name: str | os.PathLike[str]) -> Self:
        """Loads a model by its name on the Hugging Face hub, or its folder. Its code is not run."""
        transformers, options = _import_extra("transformers"), {"trust_remote_code": False}
        fix = "give a causal language model's folder, or its name on the hub"
        with _explain_errors(f"Cannot load the model {name}", fix):
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
            if tokenizer.eos_token_id is None or not hasattr(tokenizer, "backend_tokenizer"):
                raise ValueError("it needs a tokenizer.json and an end token")
            model = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32, **options
            )
            frame, end = _read_template(tokenizer)
            loaded = cls(model, tokenizer.backend_tokenizer, frame, end, tokenizer.eos_token_id)
        _ = loaded.reader  # so that a model is refused before a run is made for it
        return loaded

    def make_blueprint(self) -> dict[str, Any]:
        """Returns all but the weights as plain data, or raises if `rebuild` could not use that."""
        config = json.loads(self.model.config.to_json_string(use_diff=False))
        tokenizer = np.frombuffer(self.tokenizer.to_str().encode(), np.uint8)
        ends = {"end": self.end, "eos": self.eos}
        blueprint = {"config": config, "tokenizer": tokenizer, "frame": self.frame, **ends}
        failure = f"Could not load a snapshot of this {self.model.config.model_type} model"
        with _explain_errors(failure), torch.device("meta"):
            self.rebuild(blueprint).load_state_dict(self.state_dict(), assign=True)
        return blueprint

    @classmethod
    def rebuild(cls, blueprint: Mapping[str, Any]) -> Self:
        """Builds the model that a `blueprint` describes, with untrained weights."""
        transformers = _import_extra("transformers")
        config = transformers.AutoConfig.for_model(**_clean_config(blueprint["config"]))
        model = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        text = bytes(blueprint["tokenizer"]).decode()
        tokenizer = _import_extra("tokenizers").Tokenizer.from_str(text)
        end = blueprint["end"]
        return cls(model.float(), tokenizer, blueprint["frame"], end, blueprint.get("eos", end))

    @functools.cached_property
    def reader(self) -> readers.Reader:
        """How the model is run. It is chosen at first use, when a snapshot's weights are in."""
        with _explain_errors(f"Cannot score moves with this {self.model.config.model_type} model"):
            text = [*(self.encode(_TRIAL) * 15)[:15], self.end]
            reader = readers.choose_reader(self.model, text)
            with torch.no_grad():
                self._value_states(reader.read_prompts([text])[1])
        return reader

    @property
    def context(self) -> int:
        """The most tokens that the model can read."""
        names = ("max_position_embeddings", "max_seq_len", "max_target_positions")
        limits = (getattr(self.model.config.get_text_config(), name, None) or 0 for name in names)
        return next((limit for limit in limits if limit > 0), 2**30)

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def _value_states(self, states: Tensor) -> Tensor:
        # Detached, so that learning values cannot disturb the language.
        states = nn.functional.layer_norm(states.detach(), self.value.weight.shape[1:])
        return self.value(states).tanh()[:, 0]

    def estimate_values(self, prompts: Sequence[Tokens]) -> Tensor:
        return torch.cat([self._value_states(self.reader.read_prompts([p])[1]) for p in prompts])

    def score(
        self, prompts: Sequence[Tokens], answers: Answers
    ) -> tuple[tuple[Tensor, ...], Tensor]:
        """Returns the log-probabilities of each prompt's answers, and each prompt's value."""
        scores, states = self.reader.score(prompts, answers)
        return scores.split([len(some) for some in answers]), self._value_states(states)

    def write(
        self, prompts: Sequence[Tokens], draws: Tensor
    ) -> tuple[list[list[int]], Tensor, Tensor]:
        """Samples an answer to each prompt, from (prompts, most tokens) uniform `draws`.

        Returns the answers, the log-probability of each, and each prompt's value.
        """
        logits, states, advance = self.reader.read_prompts(prompts)
        values = self._value_states(states)
        totals = torch.zeros_like(values)
        answers, going = [list[int]() for _ in prompts], list(range(len(prompts)))
        for draw in draws.T:
            logs = logits.log_softmax(-1)
            tokens = sample_columns(logs.exp(), draw)
            for i in going:
                answers[i].append(int(tokens[i]))
                totals[i] += logs[i, tokens[i]]
            if not (going := [i for i in going if answers[i][-1] not in (self.end, self.eos)]):
                break
            logits = advance(tokens)
        return answers, totals, values


def sample_columns(chances: Tensor, draws: Tensor) -> Tensor:
    """Samples a column of each row, given a draw from 0 up to 1. It never picks a chance of 0."""
    totals = chances.double().cumsum(1)
    return (totals <= draws[:, None] * totals[:, -1:]).sum(1)
