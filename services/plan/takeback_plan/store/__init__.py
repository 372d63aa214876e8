"""The plan service's tables, and how they are read and written."""
