"""Multi-layer spectral clustering (Di, Chang and Chen)."""

from streamseg.pipeline.method import MethodSpec
from streamseg.pipeline.resource_estimates import MB, ResourceEstimate

SPEC = MethodSpec(
    "streamseg.methods.multilayer.method:MultilayerMethod",
    # A frame has edges to the previous and the next frame.
    halo=(1, 1),
    resources=ResourceEstimate(
        memory_per_pixel=500,
        graph_memory=90 * MB,  # with a few batches of frame records
        memory_per_volume_frame=20_000,
        root_memory_per_frame=0,
        scratch_per_frame=650_000,
        residual_per_frame=0,
        min_disk_scale=0.16,
    ),
)
