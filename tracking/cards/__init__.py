"""Writes Hugging Face model cards for snapshots, and uploads them with the weights.

They need `pip install huggingface_hub Jinja2`. docs/sharing.md is the guide.
"""

from ._facts import CardWarning
from ._rendering import push, render, save, stale

__all__ = ["CardWarning", "push", "render", "save", "stale"]
