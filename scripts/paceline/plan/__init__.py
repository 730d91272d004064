"""Turn a config into cells, jobs, digests and paths, with no work run and no heavy imports."""
