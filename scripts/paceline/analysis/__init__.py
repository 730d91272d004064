"""Pure functions from stored samples and outputs to errors, intervals and verdicts."""
