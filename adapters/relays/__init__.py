"""Relays tell other processes of a commit sooner than polling would."""
