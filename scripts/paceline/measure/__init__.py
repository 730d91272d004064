"""The stages that compile, verify, time and profile a model, and the workers they drive."""
