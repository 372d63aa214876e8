"""An MCP server that lets an agent work in one plan. It can neither approve nor apply."""
