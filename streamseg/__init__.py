"""Segment videos of any length into regions that persist through time."""

# Each loads on first use, so that `--help` waits for neither numba nor dask.
lazy from streamseg.api.ingest import ingest
lazy from streamseg.api.segment import info, open, segment
lazy from streamseg.api.stream import stream
lazy from streamseg.api.track import track
lazy from streamseg.errors import StreamsegError
lazy from streamseg.evaluation.evaluate import evaluate
lazy from streamseg.exports.export import export
lazy from streamseg.exports.render import render
lazy from streamseg.result.objects import Objects
lazy from streamseg.result.result import Result
lazy from streamseg.result.selection import Selection
lazy from streamseg.showcase.demo import demo
lazy from streamseg.training.train import train
lazy from streamseg.viewer.server import view

__all__ = [
    "Objects",
    "Result",
    "Selection",
    "StreamsegError",
    "demo",
    "evaluate",
    "export",
    "info",
    "ingest",
    "open",
    "render",
    "segment",
    "stream",
    "track",
    "train",
    "view",
]
__version__ = "0.6.0"
