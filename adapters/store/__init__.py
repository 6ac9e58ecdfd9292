"""The log, leases and read models in SQL."""
