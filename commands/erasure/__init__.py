"""Erasure, the only rewrite of the log."""
