"""Who is calling and what they may do: TLS, tokens and roles."""
