"""Conversion of labeled superpixels to full-resolution labels: temporal filtering, smoothing and upsampling."""
