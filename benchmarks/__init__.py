"""Measurements of Paceline's own targets. docs/benchmarks.md has the commands and the figures."""
