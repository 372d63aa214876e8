"""What the sandbox service and its clients both know about delivering to a branch."""


def branch_is_taken(name: str) -> str:
    """The reason of that conflict."""
    return f"already has a branch {name}; give another `branch`"
