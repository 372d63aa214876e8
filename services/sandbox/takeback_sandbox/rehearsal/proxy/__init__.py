"""Passes connections on to a private server, and follows what they commit."""
