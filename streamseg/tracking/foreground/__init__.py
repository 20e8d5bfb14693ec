"""The `"motion"` source: the foreground of a fixed camera, by background subtraction."""
