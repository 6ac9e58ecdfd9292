"""Asking a model for an answer that matches a JSON Schema."""
