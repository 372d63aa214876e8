"""The engine that the four file strategies share."""
