"""The folders, repositories and databases that users register, and where those may be."""
