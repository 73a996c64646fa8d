"""A causal language model with its tokenizer and a value head, which a snapshot holds whole."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError
from torch import nn

from tracking._support.extras import need

from ..._errors import ArenaError

Tokens = Sequence[int]
_MARK = "\ue000"


def _import(module: str) -> Any:
    return need(module, "lm", "A language model", ArenaError)


def _padded(rows: Sequence[Tokens], left: bool, device: torch.device) -> tuple[torch.Tensor, ...]:
    """Returns the tokens, and a mask of those that are not padding."""
    lengths = torch.tensor([len(row) for row in rows], device=device)
    mask = torch.arange(int(lengths.max()), device=device) < lengths[:, None]
    mask = mask.flip(1) if left else mask
    tokens = torch.zeros_like(mask, dtype=torch.int64)
    tokens[mask] = torch.tensor([token for row in rows for token in row], device=device)
    return tokens, mask.long()


class LanguageModel(nn.Module):
    """A transformers model, its tokenizer, and a linear head that values a prompt's position.

    `frame` is the chat template's text before and after a message. The token `end` ends an answer.
    """

    def __init__(self, model: Any, tokenizer: Any, frame: Sequence[str], end: int) -> None:
        super().__init__()
        self.model, self.tokenizer, self.frame, self.end = model, tokenizer, tuple(frame), end
        self.value = nn.Linear(model.get_input_embeddings().embedding_dim, 1, device=model.device)
        nn.init.zeros_(self.value.weight), nn.init.zeros_(self.value.bias)
        self.eval()  # dropout would make a move score differently each time

    @classmethod
    def load(cls, name: str | os.PathLike[str]) -> Self:
        """Loads a model by its name on the Hugging Face hub, or its folder. Its code is not run."""
        transformers, options = _import("transformers"), {"trust_remote_code": False}
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
            model = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32, **options
            )
        except (OSError, ValueError, SafetensorError) as error:
            cause = " ".join(str(error).split()[:25]).rstrip(".")
            raise ArenaError(
                f"Cannot load the model {name} ({cause}); give a causal language model's folder, "
                "or its name on the hub."
            ) from error
        if tokenizer.eos_token_id is None or not hasattr(tokenizer, "backend_tokenizer"):
            raise ArenaError(f"{name} needs a tokenizer.json and an end token; use another model.")
        text = f"{tokenizer.bos_token or ''}{_MARK}\n"
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": _MARK}]
            text = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        return cls(model, tokenizer.backend_tokenizer, text.split(_MARK), tokenizer.eos_token_id)

    def blueprint(self) -> dict[str, Any]:
        """Returns everything but the weights, as plain data that a snapshot can hold."""
        config = json.loads(self.model.config.to_json_string(use_diff=False))
        tokenizer = np.frombuffer(self.tokenizer.to_str().encode(), np.uint8)
        return {"config": config, "tokenizer": tokenizer, "frame": self.frame, "end": self.end}

    @classmethod
    def rebuild(cls, blueprint: Mapping[str, Any]) -> Self:
        """Builds the model that a `blueprint` describes, with untrained weights."""
        transformers = _import("transformers")
        # Keys such as these can name code or kernels to fetch.
        private = (
            "auto_map",
            "quantization_config",
            "attn_implementation",
            "experts_implementation",
        )
        given = {k: v for k, v in blueprint["config"].items() if k[0] != "_" and k not in private}
        config = transformers.AutoConfig.for_model(**given)
        model = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        tokenizer = _import("tokenizers").Tokenizer.from_str(bytes(blueprint["tokenizer"]).decode())
        return cls(model.float(), tokenizer, blueprint["frame"], blueprint["end"])

    @property
    def context(self) -> int:
        """The most tokens that the model can read."""
        return getattr(self.model.config, "max_position_embeddings", None) or 2**30

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def _read(self, prompts: Sequence[Tokens]) -> tuple[Any, torch.Tensor, torch.Tensor]:
        """Runs the prompts. Returns the output with its cache, the attention mask, and values."""
        tokens, mask = _padded(prompts, True, self.model.device)
        out = self.model(
            tokens,
            attention_mask=mask,
            position_ids=(mask.cumsum(1) - 1).clamp(min=0),
            use_cache=True,
            output_hidden_states=True,
            logits_to_keep=1,
        )
        # Detached, so that learning values cannot disturb the language.
        state = nn.functional.layer_norm(
            out.hidden_states[-1][:, -1].detach(), self.value.weight.shape[1:]
        )
        return out, mask, self.value(state).tanh()[:, 0]

    def _extend(
        self, cache: Any, seen: torch.Tensor, tokens: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        """Runs more tokens after a cache. Returns their log-probabilities and the longer mask."""
        mask = torch.cat([seen, torch.ones_like(tokens)], 1)
        places = (mask.cumsum(1) - 1)[:, seen.shape[1] :]
        out = self.model(tokens, attention_mask=mask, position_ids=places, cache=cache)
        return out.logits.log_softmax(-1), mask

    def score(
        self, prompts: Sequence[Tokens], answers: Sequence[Sequence[Tokens]]
    ) -> tuple[tuple[torch.Tensor, ...], torch.Tensor]:
        """Returns the log-probabilities of each prompt's answers, and each prompt's value.

        A prompt is read once, and its answers share its cache.
        """
        (out, seen, values), counts = self._read(prompts), [len(some) for some in answers]
        owner = torch.repeat_interleave(torch.tensor(counts, device=seen.device))
        tokens, real = _padded([answer for some in answers for answer in some], False, seen.device)
        scores = out.logits[:, -1].log_softmax(-1)[owner, tokens[:, 0]]
        if tokens.shape[1] > 1:
            out.cache.reorder_cache(owner)
            later = self._extend(out.cache, seen[owner], tokens[:, :-1])[0]
            scores = scores + (later.gather(2, tokens[:, 1:, None])[..., 0] * real[:, 1:]).sum(1)
        return scores.split(counts), values

    def write(
        self, prompts: Sequence[Tokens], draws: torch.Tensor
    ) -> tuple[list[list[int]], torch.Tensor, torch.Tensor]:
        """Samples an answer to each prompt, from (prompts, most tokens) uniform `draws`.

        Returns the answers, the log-probability of each, and each prompt's value.
        """
        out, seen, values = self._read(prompts)
        logs, totals = out.logits[:, -1].log_softmax(-1), torch.zeros_like(values)
        answers, going = [list[int]() for _ in prompts], list(range(len(prompts)))
        for draw in draws.T:
            tokens = pick(logs.exp(), draw)
            for i in going:
                answers[i].append(int(tokens[i]))
                totals[i] += logs[i, tokens[i]]
            if not (going := [i for i in going if answers[i][-1] != self.end]):
                break
            later, seen = self._extend(out.cache, seen, tokens[:, None])
            logs = later[:, 0]
        return answers, totals, values


def pick(chances: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
    """Samples a column of each row, given a draw from 0 up to 1. It never picks a chance of 0."""
    totals = chances.double().cumsum(1)
    return (totals <= draws[:, None] * totals[:, -1:]).sum(1)
