"""The read side: each read model's tables, projector and queries."""
