"""Turn a config into cells, jobs and digests. It runs nothing."""
