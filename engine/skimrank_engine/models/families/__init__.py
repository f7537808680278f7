"""One description for each family of models."""
