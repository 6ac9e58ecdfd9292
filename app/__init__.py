"""An event-sourced backend for LLM chat."""
