"""The default method: superpixels, rounds of learned merging, and a merge tree."""

from streamseg.chunking import REFERENCE_INTERVAL
from streamseg.pipeline.method import MethodSpec
from streamseg.pipeline.resource_estimates import MB, ResourceEstimate

SPEC = MethodSpec(
    "streamseg.methods.hierarchical.method:HierarchicalMethod",
    # Before: the last reference frame, and its history that detects duplicate frames.
    # After: the next frame's regions, whose features need one more.
    halo=(REFERENCE_INTERVAL - 1 + 6, 2),
    tiled_halo=(6, 2),  # cells reuse nothing
    resources=ResourceEstimate(
        memory_per_pixel=180,
        graph_memory=150 * MB,
        memory_per_volume_frame=40_000,
        root_memory_per_frame=40_000,
        max_root_frames=5000,  # the window of an epoch
        scratch_per_frame=24_000,
        residual_per_frame=160_000,
        min_disk_scale=0.65,
        supports_cells=True,
    ),
)
