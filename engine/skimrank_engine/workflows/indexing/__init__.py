"""Adding documents to the store."""
