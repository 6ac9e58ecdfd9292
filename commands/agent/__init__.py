"""What a turn does: model calls and tool calls."""
