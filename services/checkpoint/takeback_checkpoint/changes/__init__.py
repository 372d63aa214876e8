"""What differs between two checkpoints: which paths, which of them git ignores, and what Apply would write."""
