"""Language models as agents. They need `pip install 'eelo[lm]'`."""

from .agent import LanguageAgent

__all__ = ["LanguageAgent"]
