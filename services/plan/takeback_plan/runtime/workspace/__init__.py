"""A plan's workspace in the sandbox service, which is only a cache of the plan's position."""
