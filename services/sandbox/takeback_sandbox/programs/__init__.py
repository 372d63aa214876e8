"""Wrapped programs: their hook, their gateway to a model, and the boundaries at which their work is recorded."""
