"""Optical flow, camera motion, exposure, shot cuts, letterboxes, duplicate frames and point trajectories."""
