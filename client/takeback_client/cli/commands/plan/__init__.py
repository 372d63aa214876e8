"""`takeback plan`: one module for each command."""
