"""Export files: the log as JSON Lines."""
