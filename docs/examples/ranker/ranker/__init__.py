"""A small model, as a team would have it in a repository of their own."""
