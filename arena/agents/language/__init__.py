"""Language models as agents. They need `pip install transformers`."""

from .agent import LanguageAgent

__all__ = ["LanguageAgent"]
