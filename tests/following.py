"""Follows a channel, and compares that with a fresh reading."""

import numpy as np

from tracking import stats
from tracking._shared import follow_points


class Reader:
    def __init__(self, run, name="x"):
        self.run, self.name, self.follower, self.restarts = run, name, None, -1

    def read(self):
        self.follower = self.follower or follow_points(self.run, self.name)
        if growth := self.follower.read():
            self.restarts += growth.is_afresh
            self.settled = [growth.settled] if growth.is_afresh else [*self.settled, growth.settled]
            self.open = growth.open
        return {k: np.concatenate([p[k] for p in (*self.settled, self.open)]) for k in self.open}

    def check(self):
        found, right = self.read(), stats.points(self.run, self.name, by="step")
        assert found.keys() == right.keys()
        mine, theirs = (np.lexsort([each["step"], each["time"]]) for each in (found, right))
        for key in right:
            np.testing.assert_allclose(found[key][mine], right[key][theirs], atol=1e-9)
