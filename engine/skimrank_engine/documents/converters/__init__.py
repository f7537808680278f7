"""The text of office files and of markup. A converter is given bytes, and fetches and opens nothing."""
