"""The sandbox service: resources, workspaces, commands and Apply."""
