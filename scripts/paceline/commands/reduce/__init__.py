"""`paceline reduce`."""
