"""Adapters for other libraries. Each module imports its own library, and nothing imports them all."""
