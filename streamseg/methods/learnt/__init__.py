"""Classifier-based graph construction (Khoreva, Galasso, Hein and Schiele, 2015)."""

from streamseg.pipeline.method import MethodSpec
from streamseg.pipeline.resource_estimates import MB, ResourceEstimate

SPEC = MethodSpec(
    "streamseg.methods.learnt.method:LearntMethod",
    # The radius of the flow's median filter. After, also the longest edge and one frame for its flow.
    halo=(2, 15),
    resources=ResourceEstimate(
        memory_per_pixel=1000,
        graph_memory=60 * MB,
        memory_per_volume_frame=100_000,
        root_memory_per_frame=4000,
        scratch_per_frame=85_000,
        residual_per_frame=190_000,
        min_disk_scale=0.16,
    ),
)
