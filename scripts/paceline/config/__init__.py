"""The config's keys, and how a file becomes a valid config."""
