"""Building strategies, by a model's tools or a user's calls, and evaluating them."""
