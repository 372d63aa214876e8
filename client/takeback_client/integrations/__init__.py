"""A plan as the sandbox of an agent framework. Each public module needs the extra of its own name."""
