"""What more than one service must agree on: tools, limits, notices, conflict markers and what Apply may write."""
