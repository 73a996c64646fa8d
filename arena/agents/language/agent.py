"""Asks a language model for its move."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

from ..._errors import ArenaError, IllegalMoveError, NetworkError
from ..._kernels import hardware
from ...worlds import World
from ...worlds.traits import Traits, get_traits
from ..baselines import draw_uniform
from ..protocol import Decision, resolve_seeds, split_outcomes
from .model import LanguageModel, sample_columns

# Raise this when the same weights could play differently, so that old results are not mixed in.
VERSION = 2
# It gives no example of a move, since small models would copy that.
PROMPT = (
    "We are playing {game}, and you move {seat}.\nMoves so far: {moves}\nLegal moves: {legal}\n"
    "Reply with one of the legal moves, and nothing else."
)
_FIELDS = ("game", "seat", "moves", "legal")
_ANSWER_TOKENS = 12
_BATCH_BYTES = 1 << 30


def check_game(traits: Traits, free_text: bool) -> None:
    """Raises if a language model cannot play this kind of game."""
    if traits.hides_information:
        raise ArenaError(
            "A language model reads the whole game so far, and would see what this one hides; "
            "play it with a network."
        )
    if (traits.has_scores or traits.has_tables) and free_text:
        raise ArenaError("Free text may forfeit, which has no score in this game; leave it out.")


@dataclass(frozen=True)
class Turn:
    """What the model was shown and what it said, as tokens, so that it can be scored again."""

    prompt: list[int]
    answers: list[list[int]]  # every legal move, or in free text the one answer
    chosen: int = 0


class LanguageAgent:
    """A causal language model from transformers, as an agent. It needs `pip install transformers`.

    It scores each legal move, and samples among them by their probabilities. It plays any world
    that has `history` and `move_names`, and hides nothing. None of a model's own code is ever run.

    A move ends as a turn does in the chat template, or with the tokenizer's end token. A template
    that takes `enable_thinking` gets false. The trial's texts are at most 16 tokens, so it cannot
    see a model whose position encoding changes with the batch's length.

    Args:
        model: The model's name on the Hugging Face hub, or its folder.
        free_text: Whether the model instead writes what it likes, up to 12 tokens. If the first
            word is not a legal move, it forfeits the game.
        prompt: What the model is asked, inside its chat template. It may hold `{game}`, `{seat}`,
            `{moves}` and `{legal}`. If it outgrows the model's context, the oldest moves go.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.

    Attributes:
        network: The model with a value head, as a torch module.
        forfeits: A `Counter` of the games that it has forfeited, by reason.

    Raises:
        ArenaError: If the model cannot be loaded, or fails a short trial that checks its scores
            against plain passes; or if the prompt has any other field.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | LanguageModel,
        *,
        free_text: bool = False,
        prompt: str = PROMPT,
        device: str | torch.device = "cpu",
    ) -> None:
        try:
            prompt.format(**dict.fromkeys(_FIELDS, ""))
        except (KeyError, IndexError, ValueError, AttributeError):
            fields = ", ".join(_FIELDS)
            raise ArenaError(f"A prompt's only fields are {fields}; double other braces.") from None
        self.network = model if isinstance(model, LanguageModel) else LanguageModel.load(model)
        self.free_text, self.prompt, self.forfeits = free_text, prompt, Counter[str]()
        self.to(device)

    def to(self, device: str | torch.device) -> Self:
        """Moves the model to a device.

        Args:
            device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.

        Returns:
            This agent.
        """
        self.network.to(hardware.resolve(device))
        return self

    def _make_blueprint(self) -> dict[str, Any]:
        """Returns all that `_rebuild` needs, which is everything but the weights."""
        return self.network.make_blueprint() | {"free_text": self.free_text, "prompt": self.prompt}

    @classmethod
    def _rebuild(cls, blueprint: Mapping[str, Any]) -> Self:
        network = LanguageModel.rebuild(blueprint)
        return cls(network, free_text=blueprint["free_text"], prompt=blueprint["prompt"])

    def _list_moves(self, world: Any) -> list[dict[str, int]]:
        """Returns each game's legal actions, by their moves' names."""
        check_game(get_traits(world), self.free_text)
        if not (hasattr(world, "history") and hasattr(world, "move_names")):
            raise ArenaError("A language model needs a world with history and move_names methods.")
        games, actions = world.valid.nonzero().T
        found: list[dict[str, int]] = [{} for _ in range(world.n_envs)]
        names = world[games].move_names(actions)
        for game, name, action in zip(games.tolist(), names, actions.tolist(), strict=True):
            found[game][name] = action
        return found

    def _fill_prompt(self, world: Any, seat: int, moves: list[str], legal: Sequence[str]) -> str:
        rules = getattr(world, "rules", "a board game")
        game = re.sub(r"^(openspiel|pettingzoo|kit)/|-\d+/.*|[(/].*", "", rules).replace("_", " ")
        told = {"moves": " ".join(moves) or "none", "legal": " ".join(legal)}
        return self.prompt.format(game=game, seat=("first", "second")[seat], **told)

    def prompts(self, world: Any) -> list[str]:
        """Returns what the model is asked in each game.

        Args:
            world: The games, which must have `history` and `move_names`.

        Returns:
            Each game's prompt with its fields filled in, before the chat template is applied and
            before any moves are dropped to fit the context.
        """
        games = zip(self._list_moves(world), world.seats.tolist(), world.history(), strict=True)
        return [self._fill_prompt(world, seat, moves, list(legal)) for legal, seat, moves in games]

    def _prepare_turns(self, world: Any) -> tuple[list[Turn], list[dict[str, int]]]:
        """Returns each game's turn before it is taken, and its legal actions by name."""
        network, legal, turns = self.network, self._list_moves(world), []
        (before, after), most = network.frame, network.context
        for names, seat, moves in zip(legal, world.seats.tolist(), world.history(), strict=True):
            while True:
                text = before + self._fill_prompt(world, seat, moves, list(names)) + after
                if len(tokens := network.encode(text)) + _ANSWER_TOKENS <= most:
                    break
                if not moves:
                    raise ArenaError(f"The prompt is over the model's {most} tokens; shorten it.")
                moves = moves[1 + len(moves) // 4 :]
            answers = [[]] if self.free_text else [[*network.encode(n), network.end] for n in names]
            turns.append(Turn(tokens, answers))
        return turns, legal

    def _split_turns(self, turns: Sequence[Turn]) -> list[list[int]]:
        """Groups turns of like length, so that their answers' caches and logits fit in memory."""
        config, batches, rows = self.network.model.config.get_text_config(), list[list[int]](), 0
        per_token = 8 * config.num_hidden_layers * self.network.value.in_features
        for i in sorted(range(len(turns)), key=lambda i: len(turns[i].prompt)):
            each = len(turns[i].prompt) * per_token + 32 * config.vocab_size
            rows += len(turns[i].answers) + 8  # and as much again for reading the prompt
            if not batches or rows * each > _BATCH_BYTES:
                batches.append([])
                rows = len(turns[i].answers) + 8
            batches[-1].append(i)
        return batches

    def _score_turns(self, turns: Sequence[Turn]) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Returns the log-probability that the agent gives each answer, and each turn's value."""
        scores, values = self.network.score([t.prompt for t in turns], [t.answers for t in turns])
        return [score if self.free_text else score.log_softmax(0) for score in scores], values

    def _parse_answer(self, answer: list[int], game: Any, legal: dict[str, int]) -> int | str:
        """Returns the action that a free-text answer names, or the reason for a forfeit."""
        text = self.network.tokenizer.decode([t for t in answer if t != self.network.end])
        words = re.sub(r"^\W*\d+\.+", "", text).split()
        said = words[0].strip("*`'\".,!?") if words else ""
        said = said.replace("0", "O") if re.match(r"0-0", said) else said
        if said in legal:
            return legal[said]
        with contextlib.suppress(AttributeError, IllegalMoveError):
            if (action := int(game.parse_moves([said]))) in legal.values():
                return action
        looks = re.fullmatch(r"[A-Za-z]{0,4}\d\S{0,6}|[a-z]|[O0](-[O0]){1,2}|pass", said)
        return "named an illegal move" if looks else "gave an unreadable answer"

    @torch.no_grad()
    def _take_turns(
        self, world: Any, seeds: torch.Tensor | None
    ) -> tuple[Decision, list[Turn], torch.Tensor]:
        """Returns the decision, each game's turn, and the log-probability of each answer given."""
        network, (turns, legal), n = self.network, self._prepare_turns(world), world.n_envs
        draws = draw_uniform(resolve_seeds(world, seeds), _ANSWER_TOKENS).to(network.model.device)
        device = world.seats.device
        outcomes: list[int | str] = [0] * n
        policy, logs, values = torch.zeros(n, world.n_actions), torch.zeros(n), torch.zeros(n)
        for batch in self._split_turns(turns):
            if self.free_text:
                said, totals, value = network.write([turns[i].prompt for i in batch], draws[batch])
                logs[batch] = totals.cpu()
                for i, answer in zip(batch, said, strict=True):
                    turns[i] = Turn(turns[i].prompt, [answer])
                    game = world[torch.tensor([i], device=device)]
                    outcomes[i] = self._parse_answer(answer, game, legal[i])
            else:
                scores, value = self._score_turns([turns[i] for i in batch])
                for i, score in zip(batch, scores, strict=True):
                    actions = list(legal[i].values())
                    chosen = int(sample_columns(score.exp()[None], draws[i, :1]))
                    turns[i] = Turn(turns[i].prompt, turns[i].answers, chosen)
                    outcomes[i] = actions[chosen]
                    policy[i, actions], logs[i] = score.exp().cpu(), float(score[chosen])
            values[batch] = value.cpu()
        if len(broken := (~(logs + values).isfinite()).nonzero()):
            raise NetworkError(int(broken[0]))
        moves, forfeits = split_outcomes(outcomes, device)
        self.forfeits.update(forfeits.values())
        shown = None if self.free_text else policy.to(device)
        return Decision(moves, shown, values.to(device), forfeits), turns, logs.to(device)

    def __call__(self, world: World, *, seeds: torch.Tensor | None = None) -> Decision:
        """Asks the model for a move in each game.

        Args:
            world: The games, which must have `history` and `move_names`.
            seeds: (n_envs,) int64, one for each game. None draws them from torch's generator.

        Returns:
            A decision that holds `actions`, `policy` and `value`. With `free_text` it has no
            `policy`, and may have `forfeits`.

        Raises:
            NetworkError: If the model gives NaN or infinity.
            ArenaError: If the world lacks those methods, or a prompt is too long with no moves.
        """
        return self._take_turns(world, seeds)[0]

    def __repr__(self) -> str:
        return f"LanguageAgent({self.network.model.config.model_type}, free_text={self.free_text})"
