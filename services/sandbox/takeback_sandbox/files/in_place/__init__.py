"""What the files of a real folder have beyond what a checkpoint holds, and how steps and restores keep that."""
