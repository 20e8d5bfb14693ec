"""Greedy merging of the region graph in rounds, and the resulting merge tree."""
