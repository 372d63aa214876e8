"""The gRPC servicers: protobuf in and out."""
