"""What each `paceline` command does."""
