"""How often 95% intervals hold the truth, in the tests' simulated leagues but with more trials."""

import warnings

import leagues

from arena import ratings

if __name__ == "__main__":
    warnings.simplefilter("ignore", ratings.RatingWarning)
    for league in leagues.LEAGUES:
        print(f"{league.__name__}: {leagues.coverage(league, 4000, seed=1):.1%}")
