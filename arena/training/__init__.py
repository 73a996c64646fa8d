"""Learners, which record what they do as runs."""

from .ppo_training import ppo
from .selfplay_training import train
from .switch import PolicySwitch

__all__ = ["PolicySwitch", "ppo", "train"]
