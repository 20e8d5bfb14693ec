"""Propagation of object masks from key frames to the frames around them."""
