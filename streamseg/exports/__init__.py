"""Export of results to video, image and table formats."""
