"""What is recorded of statements and their answers, for the proxy that writes it and the Apply that reads it."""
