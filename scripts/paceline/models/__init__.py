"""Getting models, exporting them, and making their inputs."""
