"""The `streams` read model: conversations, their messages, and each turn with its tool calls."""
