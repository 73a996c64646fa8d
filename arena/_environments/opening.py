"""Makes an environment, and reads what kind of game it says that it is."""

from __future__ import annotations

from typing import Any

from tracking._shared import import_extra

from .._errors import ArenaError
from . import classic
from .turns import AecEnvironment, Environment, ParallelEnvironment, Source


def make_registered(spec: Any) -> Any:
    """Makes an environment from its spec in PettingZoo's registry."""
    try:
        return spec.make()
    except ImportError as error:
        lacking, extra = error.name or "another package", f"'pettingzoo[{spec.namespace}]'"
        raise ArenaError(f"{spec.id} needs {lacking}; run: pip install {extra}") from None


def open_environment(source: Source) -> Environment:
    env = source.make()
    library = import_extra("pettingzoo", "pettingzoo", source.title, ArenaError)
    from pettingzoo.utils import wrappers as w

    if not isinstance(env, library.AECEnv | library.ParallelEnv):
        source.refuse(f"is a {type(env).__name__}; it must be a PettingZoo AECEnv or ParallelEnv")
    metadata = getattr(env, "metadata", None) or {}
    declared = {**(classic.find_traits(env.unwrapped) or {}), **metadata}
    classic.shrink_screen(env.unwrapped)
    # These only check the moves, which the world has done, and cost more than many a game does.
    checks = w.OrderEnforcingWrapper, w.AssertOutOfBoundsWrapper, w.TerminateIllegalWrapper
    while type(env) in checks:
        env = env.env
    if isinstance(env, library.ParallelEnv):
        return ParallelEnvironment(env, source, declared | {"is_simultaneous": True})
    kind = classic.PokerEnvironment if classic.is_poker(env) else AecEnvironment
    return kind(env, source, declared)
