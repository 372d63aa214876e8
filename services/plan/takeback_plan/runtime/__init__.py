"""What operations run on: the dispatcher of commands, the workers, their leases and their workspaces."""
