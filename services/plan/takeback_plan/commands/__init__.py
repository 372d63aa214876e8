"""What callers ask of plans. A command checks the state and records what is to be done; the executor does it."""
