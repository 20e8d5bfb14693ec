"""Pixel, region and edge features, as functions on arrays."""
