"""The one way that a decision is carried out, whichever actor made it. Start at `carry_out`."""
