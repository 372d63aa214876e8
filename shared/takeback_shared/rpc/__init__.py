"""gRPC servers and channels: start-up, deadlines, retries, health and paging."""
