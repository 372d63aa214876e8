"""What is kept and for how long, and whether it is still whole."""
