"""Where checkpoints and their content are kept: the database, and packs in the content store."""
