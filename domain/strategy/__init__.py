"""Strategy graphs and experiments."""
