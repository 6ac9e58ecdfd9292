"""Programs for developers: a local cluster and the chaos run. They are not installed."""
