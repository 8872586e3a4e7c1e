"""Load balancing strategies: pure functions from measured loads to a placement."""
