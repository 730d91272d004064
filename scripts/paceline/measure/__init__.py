"""Heats, statistics and accuracy."""
