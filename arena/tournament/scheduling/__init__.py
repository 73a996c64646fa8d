"""Which games come next, and what they will cost."""
