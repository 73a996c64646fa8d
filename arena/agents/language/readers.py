"""Two ways to run a transformers model over prompts and answers, and the trial that picks one.

Architectures differ in how they take padding, positions and a cache, and some ignore those in
silence. So no list of them is kept: each model is tried against plain passes of its own.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

Tokens = Sequence[int]
Answers = Sequence[Sequence[Tokens]]  # some for each prompt
Advance = Callable[[Tensor], Tensor]
"""Appends a token to each text, and returns the (texts, vocabulary) logits of the next one."""

_PASS_TOKENS = 1024
# As a share of the logits' standard deviation. Rounding in fp32 is about a hundredth of this.
_TOLERANCE = 1e-3


def _pad_rows(rows: Sequence[Tokens], left: bool, device: torch.device) -> tuple[Tensor, ...]:
    """Returns the tokens, and a mask of those that are not padding."""
    lengths = torch.tensor([len(row) for row in rows], device=device)
    mask = torch.arange(int(lengths.max()), device=device) < lengths[:, None]
    mask = mask.flip(1) if left else mask
    tokens = torch.zeros_like(mask, dtype=torch.int64)
    tokens[mask] = torch.tensor([token for row in rows for token in row], device=device)
    return tokens, mask.long()


def _sum_logs(logits: Tensor, tokens: Tensor, real: Tensor) -> Tensor:
    """Returns the log-probability of each row of tokens, leaving out its padding."""
    logs = logits.log_softmax(-1).gather(2, tokens[..., None])[..., 0]
    return logs.masked_fill(real == 0, 0).sum(1)


class Reader:
    """Reads the prompt again for each answer, which is right for any causal model.

    A *state* is the model's last hidden state at the end of a prompt.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    def _run_model(self, tokens: Tensor, keep: int = 1) -> tuple[Tensor, Tensor]:
        """Returns the logits at the last `keep` places, and the state at the first of those."""
        out = self.model(tokens, use_cache=False, output_hidden_states=True, logits_to_keep=keep)
        return out.logits[:, -keep:], out.hidden_states[-1][:, -keep]

    def read_prompts(self, prompts: Sequence[Tokens]) -> tuple[Tensor, Tensor, Advance]:
        """Returns the logits of each prompt's next token, its state, and a way to go on."""
        texts = [torch.tensor(prompt, device=self.model.device) for prompt in prompts]

        def advance(tokens: Tensor) -> Tensor:
            texts[:] = map(torch.cat, zip(texts, tokens[:, None], strict=True))
            return torch.cat([self._run_model(text[None])[0][:, 0] for text in texts])

        logits, states = zip(*(self._run_model(text[None]) for text in texts), strict=True)
        return torch.cat(logits)[:, 0], torch.cat(states), advance

    def _score_prompt(self, prompt: Tokens, answers: Sequence[Tokens]) -> tuple[Tensor, ...]:
        # Padding on the right needs no mask, since a causal model never looks ahead.
        start = len(prompt)
        tokens, real = _pad_rows([[*prompt, *each] for each in answers], False, self.model.device)
        logits, states = self._run_model(tokens[:, :-1], tokens.shape[1] - start)
        return _sum_logs(logits, tokens[:, start:], real[:, start:]), states[0].clone()

    def score(self, prompts: Sequence[Tokens], answers: Answers) -> tuple[Tensor, Tensor]:
        """Returns the log-probabilities of all the prompts' answers in a row, and the states."""
        scores, states = [], []
        for prompt, some in zip(prompts, answers, strict=True):
            rows = max(1, _PASS_TOKENS // len(prompt))
            for first in range(0, len(some), rows):
                # A checkpoint keeps no activations, so learning needs the memory of one pass.
                part = some[first : first + rows]
                score, state = checkpoint(self._score_prompt, prompt, part, use_reentrant=False)
                scores.append(score)
            states.append(state)
        return torch.cat(scores), torch.stack(states)

    def count_tokens(self, prompt: Tokens, answers: Sequence[Tokens], written: bool) -> int:
        """Returns how many tokens it takes to score the answers, or to have `written` them."""
        if written:
            return sum(len(prompt) + n for answer in answers for n in range(len(answer)))
        return sum(len(prompt) + len(answer) for answer in answers)


class CachedReader(Reader):
    """Reads a batch of prompts once, and lets each one's answers share its attention cache."""

    def _run_prompts(self, prompts: Sequence[Tokens]) -> tuple[Any, Tensor]:
        """Runs the prompts. Returns the output with its cache, and the attention mask."""
        from transformers import DynamicCache

        tokens, mask = _pad_rows(prompts, True, self.model.device)
        out = self.model(
            tokens,
            attention_mask=mask,
            position_ids=(mask.cumsum(1) - 1).clamp(min=0),
            # A model's own cache may drop tokens past a window that is too long for the trial.
            cache=DynamicCache(),
            use_cache=True,
            output_hidden_states=True,
            logits_to_keep=1,
        )
        return out, mask

    def _extend_cache(self, cache: Any, seen: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Runs more tokens after a cache. Returns their logits and the longer mask."""
        mask = torch.cat([seen, torch.ones_like(tokens)], 1)
        places = (mask.cumsum(1) - 1)[:, seen.shape[1] :]
        out = self.model(tokens, attention_mask=mask, position_ids=places, cache=cache)
        return out.logits, mask

    def read_prompts(self, prompts: Sequence[Tokens]) -> tuple[Tensor, Tensor, Advance]:
        out, seen = self._run_prompts(prompts)

        def advance(tokens: Tensor) -> Tensor:
            nonlocal seen
            logits, seen = self._extend_cache(out.cache, seen, tokens[:, None])
            return logits[:, 0]

        return out.logits[:, -1], out.hidden_states[-1][:, -1], advance

    def score(self, prompts: Sequence[Tokens], answers: Answers) -> tuple[Tensor, Tensor]:
        out, seen = self._run_prompts(prompts)
        owner = torch.repeat_interleave(torch.tensor(list(map(len, answers)), device=seen.device))
        tokens, real = _pad_rows([each for some in answers for each in some], False, seen.device)
        scores = out.logits[:, -1].log_softmax(-1)[owner, tokens[:, 0]]
        if tokens.shape[1] > 1:
            out.cache.reorder_cache(owner)
            later = self._extend_cache(out.cache, seen[owner], tokens[:, :-1])[0]
            scores = scores + _sum_logs(later, tokens[:, 1:], real[:, 1:])
        return scores, out.hidden_states[-1][:, -1]

    def count_tokens(self, prompt: Tokens, answers: Sequence[Tokens], written: bool) -> int:
        return len(prompt) + sum(map(len, answers))


@torch.no_grad()
def choose_reader(model: Any, text: Tokens) -> Reader:
    """Returns the quickest reader that agrees with plain passes over pieces of a 16-token `text`.

    Raises:
        ValueError: If none does. A model that cannot be run at all may raise anything.
    """
    prompts, answers = [text[:12], text[9:12]], [text[12:15], text[15:16]]
    following = torch.tensor(answers[0], device=model.device)
    # (prompts, places, vocabulary), from one pass for each, so that none can see what follows it.
    passes = [[*prompt, *answers[0][:n]] for prompt in prompts for n in range(len(following))]
    rows = [model(torch.tensor([each], device=model.device), use_cache=False) for each in passes]
    logits = torch.stack([out.logits[0, -1] for out in rows]).unflatten(0, (len(prompts), -1))
    logs, allowed = logits.log_softmax(-1), _TOLERANCE * logits[logits.isfinite()].std()
    whole = logs[:, range(len(following)), following].sum(1)
    expected = torch.stack([whole, logs[:, 0, answers[1][0]]], 1).flatten()

    def agrees(reader: Reader) -> bool:
        first, _, advance = reader.read_prompts(prompts)
        later = [advance(token.repeat(len(prompts))) for token in following[:-1]]
        written = torch.stack([first, *later], 1).log_softmax(-1)
        scores = reader.score(prompts, [answers] * len(prompts))[0]
        errors = torch.cat([scores - expected, (written - logs).flatten()])
        # NaN passes, so that a model that has diverged is reported as such when it moves.
        return not (errors.abs() > allowed).any()

    with contextlib.suppress(Exception):  # a model with a recurrent state takes no such cache
        if agrees(cached := CachedReader(model)):
            return cached
    if not agrees(uncached := Reader(model)):
        raise ValueError("its prediction of a token depends on the tokens that come later")
    return uncached
