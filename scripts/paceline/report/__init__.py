"""Tables, reports and history."""
