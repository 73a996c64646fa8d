"""The test that every world must pass."""
