"""Corpora, queries, runs and judgements, in the files that people keep them in."""
