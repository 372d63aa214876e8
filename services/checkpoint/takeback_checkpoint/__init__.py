"""The checkpoint service: trees, content, restore and retention."""
