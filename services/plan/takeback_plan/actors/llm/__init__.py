"""The `llm` actor: a model with tools. Only a model call imports `providers` and `messages`, and so pydantic-ai."""
