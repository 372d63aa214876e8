"""What the strategies for files share."""
