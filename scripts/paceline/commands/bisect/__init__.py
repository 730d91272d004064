"""`paceline bisect`."""
