"""The search back end for VEuPathDB's WDK sites."""
