"""The stages that take a model from its files to an export and its inputs."""
