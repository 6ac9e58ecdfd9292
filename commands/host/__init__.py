"""The parts of an interactive host: its history, its prompt file and its voice."""
