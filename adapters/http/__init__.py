"""The HTTP service. Nothing is imported here, so that the modules which need no FastAPI load without it."""
