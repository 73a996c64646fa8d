"""Learners, which record what they do as runs."""

from .selfplay import train
from .switch import PolicySwitch
from .versus import ppo

__all__ = ["PolicySwitch", "ppo", "train"]
