"""Object tracking: the sources of key frame masks, the linker and the propagator."""
