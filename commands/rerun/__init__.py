"""Running a recorded turn again, in a scratch store, with today's code."""
