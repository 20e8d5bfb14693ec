"""A result's compatibility with other zarr readers and with Jupyter."""

import shutil

import numpy as np
import pytest

import streamseg
from tests.helpers.moving_disc import (
    FIRST_FRAME,
    LEFT,
    TOP,
    get_disc_center,
    get_disc_result,
)


@pytest.fixture(scope="module")
def result():
    return get_disc_result()


@pytest.fixture(scope="module")
def selection(result):
    return result.select(frame=FIRST_FRAME, points=[get_disc_center(FIRST_FRAME)])


def test_store_opens_with_ngff_zarr_and_xarray(result):
    import ngff_zarr
    import xarray

    for path, level in [("", None), ("/labels/default", None), ("/labels/finest", 0)]:
        image = ngff_zarr.from_ngff_zarr(result.store.url + path, validate=True).images[0]
        assert list(image.dims) == ["t", "y", "x"]
        assert image.translation == {"t": FIRST_FRAME, "y": TOP, "x": LEFT}
        np.testing.assert_array_equal(image.data, result.labels(level))
    tree = xarray.open_datatree(result.store.url, engine="zarr", consolidated=False)
    assert tree["labels/finest/0"].dims == ("t", "y", "x")
    np.testing.assert_array_equal(tree["levels/1"].values[tree["labels/finest/0"].values], result.labels(1))


def test_html_repr_has_escaped_summary_and_image(result, selection, tmp_path):
    shutil.copytree(result.store.url, tmp_path / "<b>.zarr")
    page = streamseg.open(tmp_path / "<b>.zarr")._repr_html_()
    assert "28 frames of 100 × 72" in page
    assert "&lt;b&gt;.zarr" in page
    assert all("data:image/jpeg;base64,/9j/" in html for html in (page, selection._repr_html_()))
