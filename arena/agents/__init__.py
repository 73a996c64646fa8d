"""Agents, which pick moves: searches, baselines, engines and language models."""

from .baselines import RandomAgent, RandomMix, ReferenceAgent
from .engines import Engine
from .language import LanguageAgent
from .networks import FCModel
from .protocol import Agent, Decision
from .resnet import ResNet
from .searching import SearchAgent

__all__ = [
    "Agent",
    "Decision",
    "Engine",
    "FCModel",
    "LanguageAgent",
    "RandomAgent",
    "RandomMix",
    "ReferenceAgent",
    "ResNet",
    "SearchAgent",
]
