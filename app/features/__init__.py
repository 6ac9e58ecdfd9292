"""The wiring and the public verbs of each feature."""
