"""Devices and small helpers, which know nothing of documents or models."""
