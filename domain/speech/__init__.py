"""Rules for turning a streamed answer into pieces that can be spoken."""
