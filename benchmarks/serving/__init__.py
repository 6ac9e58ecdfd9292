"""The served path: HTTP in, a real SDK, 50 deltas a second, and SSE out."""
