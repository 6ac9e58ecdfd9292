"""A WDK service on loopback. It keeps steps and strategies as WDK does, and refuses what WDK refuses."""
