"""The `llm` actor: a model with tools. Only `providers` imports pydantic-ai, and only a model call imports that."""
