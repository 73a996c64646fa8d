"""The sequential test's error rates and length, in simulated matches with the truth at a bound."""

import leagues

from arena.ratings.sequential import SequentialTest

TRIALS = 2000
CASES = [
    ("No draws, even openings", 0.2, 0.0, 0.0),
    ("70% draws", 0.2, 0.7, 0.0),
    ("Openings that favour a seat by up to 4 eElo", 0.2, 0.0, 4.0),
    ("Both", 0.2, 0.7, 4.0),
    ("Both, and a test of 0 against 0.05", 0.05, 0.7, 4.0),
    ("No draws, and a test of 0 against 0.5", 0.5, 0.0, 0.0),
    ("Both, and a test of 0 against 30 nElo", "30nelo", 0.7, 4.0),
]

if __name__ == "__main__":
    print("| Games | Falsely accepted | Falsely rejected | Games, of a fixed test's |")
    for name, high, draws, lopsided in CASES:
        test = SequentialTest.from_options((0, high), 0.05, 0.05)
        lead = leagues.gap_of_nelo(test.high, draws, lopsided) if test.unit == "nElo" else high
        (wrong, short), (right, long) = (
            leagues.sequential_trials(test, gap, draws, lopsided, TRIALS, 1) for gap in (0, lead)
        )
        print(f"| {name} | {wrong:.1%} | {1 - right:.1%} | {max(short, long):.0%} |", flush=True)
