"""The edge of a cut-out."""

import av
import numpy as np
import pytest
from scipy import ndimage

from streamseg.exports.cutout import _apply_mask
from tests.helpers.moving_disc import get_disc_result


@pytest.mark.parametrize("seed", range(20))
def test_alpha_matches_signed_distance_to_edge(seed):
    rng = np.random.default_rng(seed)
    y, x = np.ogrid[:70, :90]
    mask = np.hypot(x - rng.uniform(0, 90), y - rng.uniform(0, 70)) < 20  # it may cross the image border
    image = rng.integers(1, 256, (70, 90, 3), np.uint8)
    feather = rng.choice([0, 1, 2.5, 4])
    grow = rng.integers(-4, 9)
    rgba = _apply_mask(feather, grow, 0, image, mask)
    alpha = rgba[..., 3]
    distance = ndimage.distance_transform_edt(~mask) - ndimage.distance_transform_edt(mask) - grow
    assert (alpha[distance > 1.5 * feather + 1] == 0).all()
    assert (alpha[distance < -1.5 * feather - 1] == 255).all()
    assert ((alpha > 127) == (distance <= 0))[abs(distance) > 2].all()
    assert ((alpha > 0) & (alpha < 255)).any() == (feather > 0)
    np.testing.assert_array_equal(rgba[..., :3], image * (alpha[..., None] > 0))


def test_command_applies_feather_and_grow(tmp_path, run_command):
    result = get_disc_result()

    def export_alpha(*flags):
        arguments = ("--frame", 8, "--point", "56,36", "--frames", "8:9", "--overwrite", *flags)
        assert run_command("export", result.store.url, tmp_path / "out.mkv", *arguments)[0] == 0
        with av.open(tmp_path / "out.mkv") as container:
            return next(container.decode(video=0)).to_ndarray(format="rgba")[..., 3]

    hard = export_alpha("--feather", 0)
    soft = export_alpha()
    assert set(np.unique(hard)) == {0, 255} < set(np.unique(soft))
    np.testing.assert_array_equal(soft > 127, hard > 0)
    np.testing.assert_array_equal(export_alpha("--feather", 0, "--grow", -1) > 0, ndimage.binary_erosion(hard))
