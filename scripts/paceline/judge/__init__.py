"""Derive a run's result from what its jobs stored."""
