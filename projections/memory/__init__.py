"""The memory graph and its search index."""
