"""Imports folders of checkpoints, configs and logs, as training scripts leave them."""

from .importing import folders

__all__ = ["folders"]
