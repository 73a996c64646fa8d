"""How often 95% intervals hold the truth, and a misfit is falsely found, in simulated leagues."""

import warnings

import leagues

from arena import ratings

if __name__ == "__main__":
    warnings.simplefilter("ignore", ratings.RatingWarning)
    for league in leagues.LEAGUES:
        covered = leagues.coverage(league, 4000, seed=1)
        misfit, warned = leagues.false_alarms(league, 2000, seed=2)
        print(f"{league.__name__}: {covered:.1%} covered, misfit {misfit:.2f}, {warned:.1%} warned")
