"""Spans and metrics, built from the events that this process commits."""
