"""Results in, ratings out. docs/ratings.md gives the method."""

from .doubts import RatingWarning
from .fitting import Fit, fit
from .reading import read

__all__ = ["Fit", "RatingWarning", "fit", "read"]
