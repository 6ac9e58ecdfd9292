"""Replay, past requests and reruns."""
