"""Oversegmentation of a single frame."""
