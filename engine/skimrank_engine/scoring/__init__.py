"""From a query and its candidates to a ranking."""
