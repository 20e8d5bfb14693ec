"""The feature schema of the hierarchical method: region columns, edge columns and classifier inputs, by name.

`add_column` returns an index, and `add_group` a named tuple of indices, as in `edges[:, BOUNDARY_SUMS.shear]` and
`features[:, SMALL.mean_flow_x]`. Model files store the names, so columns can be inserted anywhere. Rename a column
whenever its meaning changes, so that models trained on the old meaning are rejected.
"""

import numpy as np

from streamseg.features.pixel_features import HISTOGRAM_STARTS
from streamseg.graph.column_schema import ColumnSchema
from streamseg.graph.region_graph import BASE_EDGE_SCHEMA, BASE_REGION_SCHEMA

LENGTH_WEIGHT = 4  # the contact area of one pixel of boundary, in pixels of temporal overlap
POSITION_UNIT = 256  # the feature maps x and y are in [0, POSITION_UNIT)
RATIO_UNIT = 256  # the fixed-point scale of ratios in the edge table

# The channels and the histograms of `pixel_features`, in order.
FEATURE_MAP_NAMES = (
    *("lightness", "green_red", "blue_yellow", "texture", "frame_difference", "color_speed", "x", "y"),
    *("flow_x", "flow_y", "speed", "photometric_error"),
    *("relative_speed", "color_barrier", "motion_barrier", "centrality"),
)
HISTOGRAM_NAMES = ("lightness", "green_red", "blue_yellow", "motion", "gradient")

# Region columns, filled by `region_statistics`. All are sums, so merging never needs the pixels again.
REGION_SCHEMA = ColumnSchema(BASE_REGION_SCHEMA)
REGION_PERIMETER = REGION_SCHEMA.add_column("perimeter")  # boundary length with other regions, over all frames
REGION_BORDER = REGION_SCHEMA.add_column("border")  # pixels on the image border
REGION_SUMS = REGION_SCHEMA.add_group("sum", FEATURE_MAP_NAMES)
REGION_SQUARES = REGION_SCHEMA.add_group("sum_of_squares", FEATURE_MAP_NAMES)
_BIN_COUNTS = zip(HISTOGRAM_NAMES, np.diff(HISTOGRAM_STARTS), strict=True)
REGION_HISTOGRAMS = REGION_SCHEMA.add_group("bin", (f"{name}_{i}" for name, n in _BIN_COUNTS for i in range(n)))[0]
N_REGION_COLUMNS = len(REGION_SCHEMA)

# Edge columns, filled by `region_statistics`. The mean of each group member is a classifier input.
EDGE_SCHEMA = ColumnSchema(BASE_EDGE_SCHEMA)
EDGE_LENGTH = EDGE_SCHEMA.add_column("length")  # boundary length within frames
_BOUNDARY_NAMES = (
    # Differences across the boundary, pixel by pixel, at several scales.
    *("contrast", "denoised_contrast", "coarse_contrast", "chroma_contrast", "texture"),
    *("shear", "relative_shear", "photometric_error"),
    # The score of round 0 and differences between region means, frame by frame.
    *("initial_score", "color_distance", "flow_distance", "relative_flow_distance"),
)
BOUNDARY_SUMS = EDGE_SCHEMA.add_group("boundary", _BOUNDARY_NAMES)
EDGE_OVERLAP = EDGE_SCHEMA.add_column("overlap")  # pixels that the flow maps from one endpoint into the other
_OVERLAP_NAMES = ("photometric_error", "color_distance", "flow_distance", "fraction_of_smaller", "fraction_of_larger")
OVERLAP_SUMS = EDGE_SCHEMA.add_group("overlap", _OVERLAP_NAMES)
N_EDGE_COLUMNS = len(EDGE_SCHEMA)

# Per-region features, computed by `edge_features`. They are never merged.
REGION_FEATURES = ColumnSchema().add_group(
    "region",
    (
        *(f"{statistic}_{name}" for statistic in ("mean", "std") for name in FEATURE_MAP_NAMES),
        *("area", "duration", "volume", "relative_perimeter", "relative_border"),
    ),
)

# Classifier inputs, computed by `edge_features`. They are never merged either.
FEATURE_SCHEMA = ColumnSchema()
SMALL = FEATURE_SCHEMA.add_group("small", REGION_FEATURES._fields)  # the endpoint with fewer voxels
LARGE = FEATURE_SCHEMA.add_group("large", REGION_FEATURES._fields)
DIFFERENCE = FEATURE_SCHEMA.add_group("difference", REGION_FEATURES._fields)  # |small − large|
ENCLOSURE = FEATURE_SCHEMA.add_column("enclosure")  # boundary length / the shorter perimeter
BOUNDARY_MEANS = FEATURE_SCHEMA.add_group("boundary", BOUNDARY_SUMS._fields)
OVERLAP_FRACTION = FEATURE_SCHEMA.add_column("overlap_fraction")  # overlap / the smaller size
OVERLAP_MEANS = FEATURE_SCHEMA.add_group("overlap", OVERLAP_SUMS._fields)
PAIR = FEATURE_SCHEMA.add_group(
    "pair",
    (
        "previous_score",
        "temporal_fraction",  # the fraction of the contact area that is overlap
        "coexistence",  # shared frames / the shorter duration; negative if there is a gap
        "overlap_rate",  # overlap per shared frame / the smaller area
        "relative_length",  # boundary length per shared frame / √(the smaller area)
        "area_ratio",
        "perimeter_fraction",  # boundary length / the longer perimeter
        "continuation",  # near 1 if one endpoint flows entirely into the other, which then replaces it
        "entry_distance",
        "exit_distance",
        "relative_flow_distance",  # distance between the mean flows / their magnitudes
        "flow_contrast",  # the same distance / the flows' standard deviations
        "flow_opposition",  # near 1 if the endpoints coexist and move in opposite directions
    ),
)
LIFETIME = FEATURE_SCHEMA.add_group(
    "lifetime",
    (
        "shared_frames",  # negative if there is a gap
        "iou",  # of the frame ranges
        "start_offset",  # frames by which the smaller endpoint starts later
        "end_offset",  # frames by which it ends earlier
        "contact_fraction",  # the frame range of the contact / shared frames
        "separate_frames",  # shared frames outside that range
    ),
)
# Distances are relative to the regions' sides. Velocities are those of the centroids, from entry to exit.
TRAJECTORY = FEATURE_SCHEMA.add_group(
    "trajectory",
    (
        "small_displacement",
        "large_displacement",
        "centroid_distance",  # relative to the standard deviations of the positions
        "velocity_distance",  # relative to the speeds
        "gap_distance",  # from the earlier endpoint's exit to the later one's entry
        "extrapolation_error",  # the same, if the earlier endpoint had kept its velocity
    ),
)
CHI2 = FEATURE_SCHEMA.add_group("chi2", (*HISTOGRAM_NAMES, "color"))  # color is the mean of the first three
FEATURE_NAMES = tuple(FEATURE_SCHEMA)
N_FEATURES = len(FEATURE_NAMES)
