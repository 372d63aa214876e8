"""The `host` environment: which of the user's toolchains commands see, and the private home that holds them."""
