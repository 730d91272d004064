"""From a config to cells, jobs, digests and paths. It runs nothing and imports nothing heavy."""
