"""The servicers: protobuf in and out."""
