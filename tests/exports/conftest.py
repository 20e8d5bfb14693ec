import pytest

from streamseg.compute import spans


@pytest.fixture(autouse=True)
def short_spans(monkeypatch):
    monkeypatch.setattr(spans, "_MAX_SPAN_FRAMES", 5)
    monkeypatch.setattr("streamseg.result.track_tables.FRAMES_PER_TABLE", 7)
