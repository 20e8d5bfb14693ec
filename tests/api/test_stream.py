"""Live input, and iterables of unknown length."""

import gc
import itertools
import tempfile
import tracemalloc

import numpy as np
import pytest

import streamseg
from streamseg.errors import InputError, OptionError, StoreError, StreamsegError
from streamseg.methods.hierarchical import streaming
from tests.helpers.scenes import compute_best_iou, make_moving_discs

VIDEO, TRUTH = make_moving_discs(4, frames=30, height=48, width=64, shapes=2)


def cycle_frames(frames=VIDEO):
    """Yield `frames` forward and backward, indefinitely."""
    return itertools.cycle([*frames, *frames[-2:0:-1]])


@pytest.mark.parametrize("delay", [2, 3, 9])
def test_stream_yields_labels_after_exactly_delay_frames(delay):
    consumed = []
    labels = streamseg.stream((consumed.append(None) or frame for frame in cycle_frames()), delay=delay)
    assert [len(consumed) for _ in itertools.islice(labels, 12)] == list(range(delay + 1, delay + 13))


@pytest.mark.parametrize("frame_count", [0, 1, 2, 3, 8, 9, 10, 11])
def test_stream_flushes_all_frames_at_end_of_input(frame_count):
    labels = list(streamseg.stream(iter(VIDEO[:frame_count, ..., 0]), delay=8))
    assert [(frame.shape, frame.dtype, frame.min() > 0) for frame in labels] == [
        ((48, 64), np.uint32, True)
    ] * frame_count


@pytest.mark.parametrize("level", [0, None, 20])
def test_stream_equals_segment_when_delay_exceeds_frame_count(level, monkeypatch):
    for step in ("BoundarySmoother.smooth_labels", "remove_small_components"):  # the two apply these differently
        monkeypatch.setattr(f"streamseg.postprocessing.label_refiner.{step}", lambda *_: None)
    monkeypatch.setattr(
        "streamseg.postprocessing.frame_sequence.filter_labels_temporally",
        lambda frame, *_: (frame.make_label_image(), frame.parents.astype(np.uint32).reshape(frame.superpixels.shape)),
    )
    streamed = np.stack(list(streamseg.stream(VIDEO[:12], level=level)))
    stored = streamseg.segment(VIDEO[:12])
    assert np.array_equal(streamed, stored.cut(level)[:])


@pytest.mark.slow
def test_stream_keeps_object_ids_beyond_history_length(monkeypatch):
    monkeypatch.setattr(streaming, "_HISTORY_LENGTH", 16)
    labels = np.stack(list(streamseg.stream(itertools.islice(cycle_frames(), 120), delay=16)))
    truth = np.stack(list(itertools.islice(cycle_frames(TRUTH), 120)))
    assert compute_best_iou(labels, truth == 1) > 0.8
    assert len(np.unique(labels)) == labels.max()


def test_stream_copies_frames_from_reused_buffer():
    buffer = np.empty_like(VIDEO[0])
    camera = (np.copyto(buffer, frame) or buffer for frame in VIDEO[:8])
    assert np.array_equal(list(streamseg.stream(camera, delay=4)), list(streamseg.stream(VIDEO[:8], delay=4)))


@pytest.mark.slow
def test_stream_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(streaming, "_HISTORY_LENGTH", 16)
    labels = streamseg.stream(cycle_frames(VIDEO[:9, :32, :32]), delay=16)
    allocated_bytes = []
    next(labels)
    tracemalloc.start()
    for frame_count in (64, 192):
        sum(1 for _ in itertools.islice(labels, frame_count))
        gc.collect()
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated_bytes[1] < 1.5 * allocated_bytes[0]  # after four times the frames


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        ([VIDEO[0], VIDEO[0, :9]], "frame 1 is uint8 .9, 64, 3."),
        (["a.png"], "frame 0 is a str"),
        ([VIDEO], "not an image"),
    ],
)
def test_stream_and_segment_reject_invalid_frames(frames, cause):
    for function in (streamseg.segment, lambda frames: list(streamseg.stream(frames))):
        with pytest.raises(InputError, match=cause):
            function(iter(frames))


@pytest.mark.parametrize(
    ("frames", "cause"), [(VIDEO[0], "ambiguous"), (0, "not int"), ([(True, VIDEO[0])], "frame 0 is a tuple")]
)
def test_stream_rejects_input_that_is_not_a_frame_sequence(frames, cause):
    with pytest.raises(StreamsegError, match=cause):
        list(streamseg.stream(frames))


def test_stream_validates_options_eagerly():
    with pytest.raises(OptionError, match="delay"):
        streamseg.stream(cycle_frames(), delay=1)


@pytest.mark.slow
def test_segment_identifies_iterator_by_content_and_removes_temporary_files(tmp_path, monkeypatch):
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    expected = streamseg.segment(VIDEO[:7]).cut(0)[:]
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    for _ in range(2):
        result = streamseg.segment(iter(VIDEO[:7]), tmp_path / "out", volume_frames=3)
        assert np.array_equal(result.cut(0)[:], expected)
        assert np.array_equal(result.video().frame(6), VIDEO[6])
    del result
    with pytest.raises(StoreError, match="another input"):
        streamseg.segment(iter(VIDEO[1:8]), tmp_path / "out")
    gc.collect()
    assert not list(temporary_directory.iterdir())
