"""The service's RPCs, one module for each gRPC service."""
