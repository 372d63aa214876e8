"""How results read as text."""
