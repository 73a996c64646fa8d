"""Results in, ratings out. docs/ratings.md gives the method."""

from .fitting import Fit, RatingWarning, fit

__all__ = ["Fit", "RatingWarning", "fit"]
