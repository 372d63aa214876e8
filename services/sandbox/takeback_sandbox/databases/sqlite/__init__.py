"""SQLite: one transaction on a private copy, observed through the pre-update hook."""
