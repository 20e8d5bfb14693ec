"""Graph partitioning algorithms. They take and return arrays, and do not depend on the video code."""
