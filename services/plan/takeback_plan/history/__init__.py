"""A plan's history of runs: adding to it, finding the way through it, and asking who wrote what."""
