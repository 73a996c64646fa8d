"""Agents, which pick moves: searches, policies, baselines, engines and language models."""

from ..networks.fc_model import FCModel
from ..networks.resnet import ResNet
from .baselines import RandomAgent, RandomMix, ReferenceAgent
from .engines import Engine
from .language import LanguageAgent
from .policy import PolicyAgent
from .protocol import Agent, Decision
from .searching import SearchAgent

__all__ = [
    "Agent",
    "Decision",
    "Engine",
    "FCModel",
    "LanguageAgent",
    "PolicyAgent",
    "RandomAgent",
    "RandomMix",
    "ReferenceAgent",
    "ResNet",
    "SearchAgent",
]
