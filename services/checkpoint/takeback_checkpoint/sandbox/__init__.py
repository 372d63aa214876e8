"""Calls to the sandbox service: reading a workspace from it, and sending it changes to write."""
