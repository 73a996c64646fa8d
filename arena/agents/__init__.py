"""Players."""

from .baselines import RandomAgent, ReferenceAgent
from .networks import FCModel
from .protocol import Agent, Decision
from .searching import SearchAgent

__all__ = ["Agent", "Decision", "FCModel", "RandomAgent", "ReferenceAgent", "SearchAgent"]
