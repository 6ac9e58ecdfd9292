"""Remembering, recalling and consolidating."""
