"""The reference players. Ratings count from them, so their moves must never change."""
