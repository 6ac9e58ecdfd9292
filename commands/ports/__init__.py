"""What the write side needs from the outside world."""
