"""Decide what blocks a merge, and give the evidence in words."""
