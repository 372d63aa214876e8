"""What a plan may do and what follows, as plain data and pure functions."""
