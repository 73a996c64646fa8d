"""How often `analysis.compare` finds a difference, in the tests' simulated leagues.

Run it with `PYTHONPATH=tests`. An argument sets the number of trials for each figure.
"""

import sys

import fields

# A round robin's games are set to give each rating this error, whatever the number of runs.
CASES = {
    "Equal; seeds differ by 0.3, ratings by 0.05": {"spreads": (0.3, 0.3), "error": 0.05},
    "Equal; seeds and ratings both by 0.15": {"spreads": (0.15, 0.15), "error": 0.15},
    "Equal; seeds do not differ, ratings by 0.15": {"spreads": (0, 0), "error": 0.15},
    "Equal; seeds by 0.1, and a group shares an error of 0.3": {
        "spreads": (0.1, 0.1),
        "games": 200,
        "bridge": 22,
    },
    "Equal; one group's seeds by 0.45, the other's by 0.15": {
        "spreads": (0.45, 0.15),
        "error": 0.05,
    },
    "1 eElo apart; seeds by 0.3, ratings by 0.05": {"spreads": (0.3, 0.3), "error": 0.05, "gap": 1},
}
SEEDS = [(2, 2), (3, 3), (5, 5), (1, 3)]

if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 2000
    print("| Groups |", " | ".join(f"{a} and {b} seeds" for a, b in SEEDS), "|")
    for name, case in CASES.items():
        shares = []
        for seeds in SEEDS:
            options = case | {"count": (count := 80 // sum(seeds))}
            if error := options.pop("error", None):
                options["games"] = round(2 / error**2 / (count * sum(seeds) - 1))
            shares.append(f"{fields.found(trials, seeds, **options):.1%}")
        print(f"| {name} |", " | ".join(shares), "|", flush=True)
