"""What each kind of labels teaches the classifier."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from streamseg.agglomeration.schedule import ROUND_CONFIGS
from streamseg.features.schema import EDGE_LENGTH, N_EDGE_COLUMNS, N_REGION_COLUMNS
from streamseg.graph.region_graph import (
    EDGE_CONTACT,
    EDGE_LAST_FRAME,
    REGION_LAST_FRAME,
    REGION_SIZE,
    RegionGraph,
    make_edges,
    make_regions,
)
from streamseg.training.augmentations import make_clip
from streamseg.training.examples import label_edges, make_training_graph
from streamseg.training.foreground import link_foreground
from streamseg.training.labeled_graph import LabeledGraph
from tests.helpers.motion_scenes import draw_paths, interpolate_path, matches_ground_truth, render_frames
from tests.helpers.results import read_clip


@pytest.mark.parametrize("frame_count", [1, 30])
def test_foreground_mask_gets_an_id_for_each_object(frame_count):
    truth = draw_paths([interpolate_path(frame_count, {0: (15, y), 30: (110, y)}) for y in (20, 50, 80)])
    video = render_frames(np.random.default_rng(0), 200, truth)
    clip = link_foreground(make_clip("masks", video, np.minimum(truth, 1), "foreground"))
    assert clip.kind == "objects"
    assert matches_ground_truth(read_clip(clip)[1], truth, min_iou=1)


@pytest.mark.parametrize(("kind", "is_brief_contact_known"), [("dense", True), ("classes", False)])
def test_regions_of_one_class_that_touch_briefly_are_no_example(kind, is_brief_contact_known):
    regions = make_regions(0, 3, N_REGION_COLUMNS)
    regions[:, REGION_LAST_FRAME] = 19
    regions[:, REGION_SIZE] = 100
    edges = make_edges(np.array([0, 1]), np.array([1, 2]), N_EDGE_COLUMNS)
    edges[:, [EDGE_CONTACT, EDGE_LENGTH]] = 1
    edges[:, EDGE_LAST_FRAME] = (19, 2)
    labeled = LabeledGraph(RegionGraph(regions, edges), csr_array([[0, 100.0]] * 3), 1000, kind)
    graph = make_training_graph(labeled, label_edges(labeled, ROUND_CONFIGS[-1]), ROUND_CONFIGS[-1], 1)
    assert graph.targets.tolist() == [0, 0]
    assert (graph.weights > 0).tolist() == [True, is_brief_contact_known]
