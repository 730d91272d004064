"""Keep runs, and find the changes in their series."""
