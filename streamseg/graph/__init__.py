"""The region adjacency graph, and generic operations on it."""
