"""What a merge and an Apply have in common: the content and the file times that they send for each resource."""
