"""Evaluation of a segmentation against ground truth, with the metrics of the VSB100 and BSDS benchmarks."""
