"""The driver of one video's segmentation: region finding, then label writing."""

import logging
from dataclasses import asdict, replace
from typing import Any

from streamseg import __version__
from streamseg.pipeline.appending import APPENDABLE_METHODS, extend_timestamps, write_append_state
from streamseg.pipeline.checkpoint import Request
from streamseg.pipeline.label_writer import write_labels
from streamseg.pipeline.lifecycle import RunContext, execute_request
from streamseg.pipeline.method import MethodSpec
from streamseg.pipeline.tasks import Run
from streamseg.store import HierarchyInfo, Manifest, Store
from streamseg.store.result_store import CLUSTER_FILES
from streamseg.store.transaction import Transaction
from streamseg.video.fingerprint import combine_hashes
from streamseg.video.parts import join_descriptions, join_records

log = logging.getLogger(__name__)


def segment_video(request: Request[MethodSpec]) -> bool:
    """Write the result to `request.store`, resuming an interrupted run. Return False if it already exists."""
    return execute_request(request, _write_arrays, _replace_clusters)


def _write_arrays(context: RunContext) -> dict[str, Any]:
    run = context.run
    checkpoint = context.checkpoint
    frame_count, height, width = context.request.fingerprint.video.shape  # without the last frame of a base
    log.info("Analysing %d frames of %dx%d at %dx%d.", frame_count, width, height, *run.size[::-1])
    method = context.request.spec.create_method(context.request.settings)
    if checkpoint.outline is None:
        checkpoint.outline = asdict(method.find_regions(run))
        run.frame_hashes.save(run.store.scratch)
        checkpoint.save(context.transaction.staging)
    run.frame_hashes.load(run.store.scratch)
    hierarchy = HierarchyInfo(**checkpoint.outline)
    write_labels(run, method, hierarchy)
    if context.request.settings.method in APPENDABLE_METHODS:
        write_append_state(run, run.size)
    return _make_metadata(context.request, run, hierarchy)


def _replace_clusters(request: Request[MethodSpec], transaction: Transaction) -> bool:
    """Recompute the stored clusters if only `n_clusters` differs and the method supports it. Return True if so."""
    compute_clusters = request.spec.create_method(request.settings).compute_clusters
    if compute_clusters is None or not request.differs_only_in_cluster_count():
        return False
    store = request.store
    settings = request.settings
    manifest = store.read_manifest()
    run_id = transaction.start_run()
    staged = Store.from_transaction(transaction, run_id)
    if settings.n_clusters:
        staged.write_vector("clusters", compute_clusters(store))
    outline = replace(manifest.outline, n_clusters=settings.n_clusters)
    manifest = replace(manifest, outline=outline, settings=settings.get_label_options())
    fingerprint = store.read_state()["input"]
    staged.write_metadata(
        manifest, store.open_array("timestamps")[:], run=run_id, recipe=request.recipe, input=fingerprint
    )
    transaction.commit(run_id, CLUSTER_FILES)
    return True


def _make_metadata(request: Request[MethodSpec], run: Run, outline: HierarchyInfo) -> dict[str, Any]:
    video = request.fingerprint.video
    record = {**request.fingerprint.to_json(), "pixels": combine_hashes(run.frame_hashes.values[-video.n_frames :])}
    if not request.base:
        return {"manifest": _make_manifest(request, run, outline), "timestamps": video.timestamps, "input": record}
    parts = [*request.base.read_parts(), {**video.describe(), "input": record}]
    timestamps = extend_timestamps(request.base, video)
    shape = [len(timestamps), video.height, video.width]
    manifest = replace(request.base.read_manifest(), outline=outline, shape=shape, source=join_descriptions(parts))
    return {"manifest": manifest, "timestamps": timestamps, "input": join_records(parts)}


def _make_manifest(request: Request[MethodSpec], run: Run, outline: HierarchyInfo) -> Manifest:
    video = replace(request.video, intensity=run.video.intensity)
    return Manifest(
        outline,
        shape=list(video.shape),
        working_size=list(run.size),
        first_frame=video.first_frame,
        origin=list(video.origin),
        source=video.describe(),
        settings=request.settings.get_label_options(),
        written_by=f"streamseg {__version__}",
    )
