"""Find where in a graph a fault lies, by running pieces of it on real tensors."""
