"""`check_world` holds a world to what it declares."""

import random
from dataclasses import replace

import pytest
import torch
from chancy import Pennies, Race, repay, tip, vary
from high_card import HighCard

from arena.worlds import check_world


def redeal(change):
    return vary(Race, deal=classmethod(lambda cls, s: Race.deal.__func__(cls, change(s))))


START = classmethod(lambda cls, n: cls(torch.arange(n), *torch.zeros(2, n, dtype=torch.long)))


def seed_globally(seeds):
    random.seed(int(seeds[0]))
    return seeds


SOUND = {
    "cards": HighCard,
    "dice": Race,
    "simultaneous": Pennies,
    "not zero-sum": repay(HighCard, tip, is_zero_sum=False),
    "cancels in the end": repay(HighCard, lambda w, r: r + (1 - 2 * w.seats[:, None]) / 3),
    "one move": vary(
        Pennies, step=lambda self, a: (self, Pennies.step(replace(self, seats=a * 0 + 1), a)[1])
    ),
}
BROKEN = {
    "die": (vary(Race, has_chance=False), "declare has_chance=True"),
    "deal": (vary(HighCard, has_chance=False), "declare has_chance=True"),
    "card": (vary(HighCard, hides_information=False), "declare hides_information=True"),
    "choice": (vary(Pennies, is_simultaneous=False), "declare hides_information=True"),
    "scores": (vary(HighCard, has_scores=False), r"not -?\d; or declare has_scores=True"),
    "early": (repay(Race, lambda w, r: r + torch.tensor([1, -1])), "summed, declare has_scores"),
    "sum": (repay(HighCard, tip), "do not cancel.*is_zero_sum=False"),
    "nan": (repay(HighCard, lambda w, r: r / w.seats[:, None]), "NaN"),
    "no deal": (vary(Pennies, has_chance=True), r"needs deal\(seeds\)"),
    "fixed size": (
        vary(HighCard, deal=lambda w, s: w, initial=START),
        "deal must return a game for each seed.*n_envs is 1",
    ),
    "old seats": (
        vary(HighCard, deal=lambda w, s: type(w)(s, w.seats * 0, w.stake * 0), initial=START),
        "deal must return a game for each seed.*seats has the shape",
    ),
    "one deal": (redeal(torch.zeros_like), "deal ignores its seeds"),
    "by row": (redeal(lambda s: torch.arange(len(s))), "same seed and moves"),
    "by batch": (redeal(lambda s: s ^ s[0]), "same seed and moves"),
    "global deal": (redeal(lambda s: torch.randint(999, s.shape)), "same seed and moves"),
    "global die": (vary(Race, roll=lambda w: torch.randint(1, 7, (w.n_envs,))), "same seed"),
    "shared die": (vary(Race, roll=lambda w: Race.roll(w).roll(1)), "shared chance"),
    "reseeds": (redeal(seed_globally), "seeds a global generator"),
    "peeks": (vary(Pennies, obs=property(lambda w: w.coin[:, None].float())), "second seat can"),
    "shares": (repay(HighCard, lambda w, r: r.abs()), "cooperative"),
    "says so": (repay(HighCard, lambda w, r: r.abs(), is_zero_sum=False), "cooperative"),
}


@pytest.mark.parametrize("world", SOUND.values(), ids=SOUND)
def test_a_world_that_is_as_it_declares_passes(world):
    check_world(world.initial, n_envs=8)


@pytest.mark.parametrize(("world", "told"), BROKEN.values(), ids=BROKEN)
def test_any_other_is_refused_with_the_cause_and_the_fix(world, told):
    with pytest.raises(AssertionError, match=told):
        check_world(world.initial, n_envs=8)


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(1, 20))
def test_a_die_is_told_from_a_hidden_card_under_any_seed(seed):
    check_world(Race.initial, n_envs=8, seed=seed)
    with pytest.raises(AssertionError, match="hides_information"):
        check_world(BROKEN["card"][0].initial, n_envs=8, seed=seed)
