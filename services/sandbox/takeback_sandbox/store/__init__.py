"""The tables of the service's own database, and how long their rows are kept."""
