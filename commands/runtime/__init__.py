"""What makes commands and turns durable."""
