"""What a runtime needs if its model runs in a server. Only workers import these modules."""
