import pytest

from streamseg.features import pixel_features
from streamseg.features.schema import FEATURE_MAP_NAMES, N_FEATURES
from streamseg.graph.column_schema import ColumnSchema


def test_feature_map_names_match_channel_indices():
    constants = {"lightness": "L", "flow_x": "U", "flow_y": "V"}
    indices = [getattr(pixel_features, constants.get(name, name.upper())) for name in FEATURE_MAP_NAMES]
    assert indices == list(range(pixel_features.FEATURE_MAP_COUNT))


def test_feature_indices_fit_in_forest_dtype():
    assert N_FEATURES <= 256


@pytest.mark.parametrize(("name", "operator"), [("size", "sum"), ("peak", "max")])
def test_add_column_rejects_duplicate_name_and_unsorted_operator(name, operator):
    schema = ColumnSchema({"size": "sum"})
    with pytest.raises(ValueError, match=name):
        schema.add_column(name, operator)
