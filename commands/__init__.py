"""The write side: use cases, and the ports that they need."""
