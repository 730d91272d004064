"""Train the Python module itself, as a team does, and not an exported program."""
