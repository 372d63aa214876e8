"""Drives a plan that a worker has claimed until it settles, from nothing but its stored state."""
