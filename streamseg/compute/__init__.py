"""Execution infrastructure: dask executors, resource limits and kernel compilation."""
