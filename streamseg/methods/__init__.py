"""The segmentation methods. Each subpackage composes the stages, and contains its method-specific code."""
