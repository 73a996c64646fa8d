"""Games whose states are Python objects: one world that batches them, and an adapter for each."""
