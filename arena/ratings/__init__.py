"""Results in, ratings out. docs/ratings.md gives the method."""

from .diagnostics import RatingWarning
from .fitting import Fit, fit
from .reading import read

__all__ = ["Fit", "RatingWarning", "fit", "read"]
