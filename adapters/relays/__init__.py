"""Ways for news of a commit to reach other processes sooner than polling would."""
