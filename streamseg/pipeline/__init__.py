"""Method-independent execution over a video's volumes: planning, tasks, checkpoints, stitching and label writing."""
