"""The `strategies` read model: each conversation's graph with its past, and the experiments."""
