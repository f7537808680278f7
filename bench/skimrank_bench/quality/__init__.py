"""Ranking quality on judged collections, with every system on the same candidates."""
