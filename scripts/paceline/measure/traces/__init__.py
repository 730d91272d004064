"""Reading profilers' traces, and finding the operator behind a change."""
