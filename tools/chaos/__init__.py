"""Drives turns through a cluster while its parts fail, then compares what clients saw with the log."""
