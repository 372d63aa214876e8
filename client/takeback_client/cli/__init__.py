"""The `takeback` command."""
