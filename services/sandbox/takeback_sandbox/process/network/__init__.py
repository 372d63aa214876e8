"""The proxy through which commands reach the hosts in `allow_hosts`, and no others."""
