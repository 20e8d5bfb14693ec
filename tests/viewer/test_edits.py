"""The page's edits of a list of prompt entries."""

import numpy as np
import pytest

from streamseg.tracking.annotation import Relabeling, compose_relabelings
from streamseg.tracking.prompt_file import find_defined_ids, find_next_id
from streamseg.viewer.edits import apply_edit

FRAME_COUNT = 6


def get_final_ids(entries, source_ids):
    """Return the id (frame, source) that each of `source_ids` has after the relabelings."""
    relabelings = [Relabeling(each["id"], each["new_id"], each.get("frame", 0)) for each in entries if "new_id" in each]
    lookups = [compose_relabelings(relabelings, frame) for frame in range(FRAME_COUNT)]
    return np.array([[lookup.get(source_id, source_id) for source_id in source_ids] for lookup in lookups])


@pytest.mark.parametrize("max_stored_id", [0, 2])
def test_random_deletions_remove_only_their_objects_and_all_unused_prompts(max_stored_id):
    def list_source_ids(entries):
        return [*range(1, max_stored_id + 1), *(entry["id"] for entry in entries if "points" in entry)]

    rng = np.random.default_rng(0)
    for _ in range(50):
        entries = []
        for action in ["create", *rng.choice(["create", "merge", "split", "end", "delete"], 10)]:
            source_ids = list_source_ids(entries)
            final_ids = get_final_ids(entries, source_ids)
            ids = rng.permutation(np.setdiff1d(final_ids, [0]))[: 2 if action == "merge" else 1].tolist()
            frame = int(rng.integers(1, FRAME_COUNT))
            mark = {"frame": frame, "points": [[1, 1]]}
            edit = {
                "action": action if ids else "create",
                "ids": ids,
                "id": ids and ids[0],
                "frame": frame,
                "mark": mark,
            }
            entries = apply_edit(entries, edit, max_stored_id, find_next_id(entries, max_stored_id), {})
            assert {entry["id"] for entry in entries} <= find_defined_ids(entries) | set(range(max_stored_id + 1))
            if edit["action"] == "delete":
                expected = final_ids * (final_ids != ids[0])
                is_kept = expected.any(axis=0) | (np.array(source_ids) <= max_stored_id)
                assert list_source_ids(entries) == np.array(source_ids)[is_kept].tolist()
                np.testing.assert_array_equal(get_final_ids(entries, list_source_ids(entries)), expected[:, is_kept])
