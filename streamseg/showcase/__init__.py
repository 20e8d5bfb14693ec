"""The demo and its generated clip."""
