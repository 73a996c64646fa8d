"""How far the adaptive schedule stretches the scale, for 150 simulated snapshots of one run."""

import leagues
import numpy as np

SNAPSHOTS, GAMES, TRIALS = 150, 5_000, 20

if __name__ == "__main__":
    print("| Span | Order | Slope of fitted on true | Gaps inside their interval | RMS error |")
    for span in (3, 10):
        for shuffled in (False, True):
            found = []
            for rng in map(np.random.default_rng, range(TRIALS)):
                truth = span * np.sqrt(np.linspace(0, 1, SNAPSHOTS)) + rng.normal(0, 0.1, SNAPSHOTS)
                truth = rng.permutation(truth) if shuffled else truth
                found.append(leagues.measure_stretch(truth, leagues.adapt(truth, GAMES, rng)))
            slope, held, rms = np.mean(found, 0)
            order = "None" if shuffled else "The run's"
            print(f"| {span} | {order} | {slope:.2f} | {held:.0%} | {rms:.2f} |", flush=True)
