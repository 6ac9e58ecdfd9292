"""Speech engines, and places for their clips to go."""
