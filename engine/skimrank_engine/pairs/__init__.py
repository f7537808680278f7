"""From a stored or inline document to the windows of tokens that are scored."""
