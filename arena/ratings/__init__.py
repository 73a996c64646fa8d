"""Results in, ratings out. docs/ratings.md gives the method."""

from .diagnostics import Caveat, RatingWarning
from .fitting import Fit, fit
from .reading import read

__all__ = ["Caveat", "Fit", "RatingWarning", "fit", "read"]
