"""Fork, edit and regenerate."""
