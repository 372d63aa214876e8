"""The commands. `takeback_client.cli.app` names them, and imports only the one that runs."""
