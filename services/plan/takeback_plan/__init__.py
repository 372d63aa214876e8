"""The plan service: actions, projects, profiles, plans and the executor."""
