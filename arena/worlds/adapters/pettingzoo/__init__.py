"""PettingZoo's environments as worlds."""
