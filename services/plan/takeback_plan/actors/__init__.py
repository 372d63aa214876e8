"""Actors propose decisions. They change no workspace: the driver records and carries out what they propose."""
