"""The outside world: stores, Redis, model providers, WDK, speech and HTTP."""
