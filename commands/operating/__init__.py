"""Status, rebuild and verify."""
