"""Frame records read back over any range, whatever the volumes that wrote them."""

import numpy as np
import pytest

from streamseg.chunking import Volume
from streamseg.store import Scratch
from streamseg.store.directory import Directory
from streamseg.store.frame_records import FrameRecords


@pytest.mark.parametrize("volume_frames", [1, 7, 32, 45, 100])
def test_records_read_back_and_are_deleted(tmp_path, volume_frames):
    records = FrameRecords(Scratch(Directory(str(tmp_path))), "values")
    volumes = Volume(0, 100).split(volume_frames)
    for volume in volumes:
        writer = records.open_writer(volume)
        for index in range(volume.start, volume.stop):
            writer.add(values=np.arange(index))
    for start, last in np.sort(np.random.default_rng(0).integers(0, 100, (10, 2))).tolist():
        lengths = [len(record["values"]) for record in records.read(Volume(start, last + 1))]
        assert lengths == list(range(start, last + 1))
    for volume in volumes:
        records.delete(volume)
    assert not list(tmp_path.glob("values/*"))
