"""A prompt on one frame selects the object's mask in every frame."""

import numpy as np
import pytest
from PIL import Image

import streamseg
from streamseg.errors import InputError, OptionError
from tests.helpers.moving_disc import (
    FIRST_FRAME,
    SUBCLIP,
    compute_iou,
    get_disc_center,
    get_disc_result,
    make_disc_mask,
)

TRUTH = make_disc_mask()
X, Y = get_disc_center(9)


@pytest.fixture(scope="module")
def result():
    return get_disc_result()


@pytest.mark.parametrize(
    "prompt",
    [
        {"points": [(X, Y)]},
        {"points": (X + 0.4, Y)},
        {"points": np.array([(X - 5, Y), (X + 5, Y)]), "exclude": [(X, Y + 18)]},
        {"box": (X - 15, Y - 15, 30, 30)},
        {"box": f"{X - 20},{Y - 20},40,40"},
        {"mask": TRUTH[9]},
        {"mask": TRUTH[SUBCLIP][9 - FIRST_FRAME].astype(float)},
    ],
)
def test_prompt_propagates_forward_and_backward(result, prompt):
    mask = result.select(frame=9, **prompt).mask()
    assert (mask.dtype, mask.shape) == (bool, result.shape)
    assert compute_iou(mask.compute(), TRUTH[SUBCLIP]) > 0.8


def make_mask_images():
    gray = Image.fromarray(TRUTH[9].astype(np.uint8) * 255)
    indexed = Image.fromarray(TRUTH[9].astype(np.uint8))
    indexed.putpalette([0, 0, 0, 128, 0, 0])
    black_paint = Image.new("RGBA", gray.size)
    black_paint.putalpha(gray)
    ones = Image.fromarray(TRUTH[9].astype(np.uint8))
    deep = Image.fromarray(TRUTH[9].astype(np.uint16) * 300)
    images = {"grey.png": gray, "lossy.jpg": gray, "rgb.png": gray.convert("RGB"), "bits.png": gray.convert("1")}
    return {**images, "indexed.png": indexed, "paint.png": black_paint, "ones.png": ones, "deep.tif": deep}


@pytest.mark.slow
@pytest.mark.parametrize("name", make_mask_images())
def test_mask_file_formats_select_same_ids(result, tmp_path, name):
    make_mask_images()[name].save(tmp_path / name)
    expected = result.select(frame=9, mask=TRUTH[9]).ids
    np.testing.assert_array_equal(result.select(frame=9, mask=tmp_path / name).ids, expected)


@pytest.mark.slow
def test_selection_contains_points_and_omits_excluded_points(result):
    rng = np.random.default_rng(0)
    for rows, columns in zip(rng.integers(0, 72, (12, 4)), rng.integers(0, 100, (12, 4)), strict=True):
        points = np.column_stack([columns, rows]) + result.origin
        mask = result.select(frame=9, points=points[:2], exclude=points[2:]).cut()[9 - FIRST_FRAME]
        assert mask[rows, columns].tolist() == [1, 1, 0, 0]


def test_point_with_level_selects_that_region(result):
    labels = result.labels(1).compute()
    region = labels[9 - FIRST_FRAME, 10 - result.origin[1], 50 - result.origin[0]]
    np.testing.assert_array_equal(result.select(frame=9, points=[(50, 10)], level=1).mask(), labels == region)


@pytest.mark.slow
def test_ids_of_mixed_levels_and_set_operations(result):
    fine, coarse = result.labels(0).compute() == 1, result.labels(n_regions=3).compute() == 2
    a, b = result.select(ids=[(0, 1)]), result.select(ids=2, n_regions=3)
    np.testing.assert_array_equal(result.select(ids=["0:1,2"], n_regions=3).mask(), fine | coarse)
    np.testing.assert_array_equal((a | b).mask(), fine | coarse)
    np.testing.assert_array_equal(((a | b) - a).mask(), coarse & ~fine)
    np.testing.assert_array_equal(((a | b) & a).mask(), fine)


def test_selection_used_twice_in_each_iteration_is_evaluated_once(result):
    selection = result.select(ids=1, level=0)
    for index in range(60):  # toggles ids 1 and 2 an even number of times
        other = result.select(ids=1 + index % 2, level=0)
        selection = (selection | other) - (selection & other)
    np.testing.assert_array_equal(selection.mask(), result.cut(0)[:] == 1)


def test_long_chain_of_differences_does_not_exceed_recursion_limit(result):
    both = result.select(ids=[1, 2], level=0)
    selection = result.select(ids=1, level=0)
    for _ in range(1501):
        selection = both - selection
    np.testing.assert_array_equal(selection.mask(), result.cut(0)[:] == 2)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ({}, "give"),
        ({"frame": 0, "points": [(X, Y)]}, "`frame` .* from 2 to 29"),
        ({"points": [(2, 2)]}, "outside .* x 6 to 105"),
        ({"points": ["left"]}, "`points` takes X,Y"),
        ({"box": (500, 0, 5, 5)}, "outside"),
        ({"box": (9, 9, 0, 5)}, "`box` takes"),
        ({"mask": np.ones((5, 5))}, "5x5"),
        ({"mask": np.zeros((72, 100))}, "empty"),
        ({"mask": "nothing.png"}, "nothing.png"),
        ({"mask": TRUTH[9], "box": (9, 9, 5, 5)}, "not both"),
        ({"ids": [4], "n_regions": 3}, "from 1 to 3"),
        ({"ids": "one"}, "`ids` takes"),
        ({"ids": [""]}, "`ids` takes"),
        ({"ids": [True, True]}, "`ids` takes"),
        ({"frame": 9}, "only says which frame"),
    ],
)
def test_select_rejects_invalid_prompt(result, prompt, message):
    with pytest.raises((OptionError, InputError), match=message):
        result.select(**prompt)


def segment_discs(discs, occluder=None):
    """Red discs, each (first frame, start, step), on a textured wall. Returns the result and each disc's mask."""
    y, x = np.mgrid[:90, :200]
    masks = np.array(
        [
            [(np.hypot(x - start[0] - step * t, y - start[1]) < 12) & (t >= first) for t in range(40)]
            for first, start, step in discs
        ]
    )
    clip = np.empty((40, 90, 200, 3))
    clip[:], clip[masks.any(axis=0)] = (90, 140, 170), (220, 50, 40)
    if occluder:
        clip[:, :, occluder], masks[..., occluder] = (50, 40, 30), False
    noise = np.random.default_rng(0).normal(0, 6, clip.shape[1:])
    return streamseg.segment((clip + noise).clip(0, 255).astype(np.uint8)), masks


@pytest.mark.slow
def test_object_is_reidentified_after_full_occlusion():
    result, (disc,) = segment_discs([(0, (20, 45), 4)], occluder=slice(75, 120))
    assert not disc[20].any()
    assert compute_iou(result.select(frame=0, mask=disc[0]).mask().compute()[28:], disc[28:]) > 0.8


@pytest.mark.slow
def test_similar_object_is_not_selected_while_target_is_visible():
    result, (disc, _) = segment_discs([(0, (20, 22), 2), (15, (70, 68), 2)])
    assert compute_iou(result.select(frame=0, points=[(20, 22)]).mask().compute(), disc) > 0.8
