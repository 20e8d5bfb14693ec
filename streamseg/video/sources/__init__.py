"""The implementations of the `Source` interface, one for each input type."""
