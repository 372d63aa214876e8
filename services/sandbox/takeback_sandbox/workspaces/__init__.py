"""Workspaces: where each one is, who may use it, and the steps and transfers that it takes."""
