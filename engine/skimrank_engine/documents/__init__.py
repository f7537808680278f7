"""Reading documents and drawing them. Nothing here imports torch, so render workers start quickly."""
