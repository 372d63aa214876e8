"""What a plan is, what it may do and what follows. Nothing here does I/O, reads a clock or makes an id."""
