"""How results read, in the forms that the command line, the review page and the MCP server share. No I/O."""
