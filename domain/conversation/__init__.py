"""The Conversation aggregate, and branching from its history."""
