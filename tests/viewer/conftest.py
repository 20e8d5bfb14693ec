"""Viewers of private copies of the moving disc's segmentation, and of objects in it."""

import shutil
from contextlib import ExitStack

import numpy as np
import pytest

import streamseg
from tests.helpers.moving_disc import get_disc_result, make_disc_mask
from tests.viewer.client import STORE_NAME


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(get_disc_result().store.url, tmp_path / STORE_NAME)


@pytest.fixture(scope="session")
def object_template(tmp_path_factory):
    """The disc, as id 1 before frame 12 and as 2 from there on, and a static square with id 3."""
    masks = make_disc_mask() * np.uint8(1)
    masks[12:] *= 2
    masks[:, 62:72, 20:30] = 3
    path = tmp_path_factory.mktemp("viewer") / "objects.zarr"
    streamseg.track(get_disc_result(), path, masks=masks, keep_ids=True)
    return path


@pytest.fixture
def object_store(object_template, tmp_path):
    return shutil.copytree(object_template, tmp_path / "objects.zarr")


@pytest.fixture
def start_viewer(monkeypatch):
    """Return a function that starts a viewer, as if the `detect` extra were not installed."""
    monkeypatch.setattr("streamseg.viewer.routes.find_missing_package", lambda: "torch")
    with ExitStack() as stack:
        yield lambda source, **options: stack.enter_context(streamseg.view(source, browser=False, **options))
