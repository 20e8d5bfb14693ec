"""The public functions that create and open results."""
