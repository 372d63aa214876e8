"""The four services on one machine."""
