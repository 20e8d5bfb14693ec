"""The lifecycle of a `segment` or `track` run: locking, starting or resuming, failure handling, and commit."""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

import numpy as np

from streamseg.chunking import Volume
from streamseg.compute.executors import Workers, start_workers
from streamseg.compute.resources import get_cpu_count
from streamseg.errors import (
    ClusterCountError,
    InputChangedError,
    InputError,
    OptionError,
    StorageError,
    WorkerCheckError,
)
from streamseg.locations import STAGING_DIRECTORY
from streamseg.pipeline.checkpoint import Checkpoint, Request
from streamseg.pipeline.frame_hashes import FrameHashes, FrameMismatchError
from streamseg.pipeline.plan import Plan
from streamseg.pipeline.tasks import Job, Run
from streamseg.store import Store
from streamseg.store.extension import ExtensionStore
from streamseg.store.lock import LOCK_FILE
from streamseg.store.result_store import EXTENDED_FILES, RESULT_FILES
from streamseg.store.scratch import CorruptScratchError
from streamseg.store.transaction import Transaction, open_transaction
from streamseg.video.fingerprint import check_worker_read_access
from streamseg.video.intensity import estimate_intensity_range, measure_intensity

log = logging.getLogger(__name__)

_SHARDS_PER_TASK = 16


@dataclass(frozen=True)
class RunContext:
    """The state that is shared by the stages of a run."""

    request: Request
    run: Run
    checkpoint: Checkpoint
    transaction: Transaction


def execute_request(
    request: Request,
    write_arrays: Callable[[RunContext], dict[str, Any]],
    update_result: Callable[[Request, Transaction], bool] | None = None,
) -> bool:
    """Write `request.store`, resuming an interrupted run. Return False if the result already exists.

    Parameters
    ----------
    write_arrays : callable
        Runs the stages. It returns the `manifest`, the `timestamps`, the fingerprint record of the `input`, and any
        further keys of the store's state.
    update_result : callable, optional
        May commit a cheap change to the stored result instead, and returns whether it did.
    """
    store = request.store
    overwrite = request.settings.overwrite
    check_worker_read_access(request.fingerprint.video, request.cluster)
    # With nothing to write or to clean up, take no lock: the store may be read-only.
    is_finished = (
        not overwrite and not {STAGING_DIRECTORY, LOCK_FILE} & store.directory.list_entries() and request.is_finished()
    )
    if not is_finished:
        with open_transaction(store.directory) as transaction:
            request.check_output()  # again, now that no other run can change it
            is_finished = request.is_finished() and (transaction.has_recovered or not overwrite)
            if not is_finished and not (update_result and update_result(request, transaction)):
                _run_stages(request, transaction, write_arrays)
    if is_finished:
        log.info("%s holds this result already.", store.name)
    return not is_finished


def _run_stages(
    request: Request, transaction: Transaction, write_arrays: Callable[[RunContext], dict[str, Any]]
) -> None:
    plan, checkpoint = request.make_plan()
    if request.cluster:
        request.cluster.check_access(f"the output {request.store.name}", transaction.staging.check_guard)
    is_resumed = checkpoint is not None
    if checkpoint:
        log.info("Resuming the interrupted run.")
        checkpoint.recipe = dict(request.recipe)
    else:
        checkpoint = request.make_checkpoint(transaction.start_run(), plan)
    checkpoint.save(transaction.staging)

    if request.base:
        staged: Store = ExtensionStore.from_base(request.base, transaction, checkpoint.run)
    else:
        staged = Store.from_transaction(transaction, checkpoint.run)
    with _handle_failure(request, transaction, checkpoint, is_resumed):
        with start_workers(plan.workers, request.cluster) as workers:
            run = _prepare_run(request, plan, staged, workers)
            state = write_arrays(RunContext(request, run, checkpoint, transaction))
            _merge_label_parts(run)
        request.fingerprint.check_unchanged()
        staged.write_coordinates(state.pop("coordinates", request.fingerprint.video.coordinates))
        staged.write_metadata(run=checkpoint.run, recipe=request.recipe, **state)
        replaced_files = EXTENDED_FILES if request.base else RESULT_FILES
        transaction.commit(checkpoint.run, replaced_files, durable=not request.store.is_temporary)


def _prepare_run(request: Request, plan: Plan, staged: Store, workers: Workers) -> Run:
    video = request.video
    settings = request.settings
    if plan.caches_frames:
        has_spare_core = plan.workers < (settings.workers or get_cpu_count())
        video = video.cache_frames(prefetch=has_spare_core)
    frame_hashes = FrameHashes(video.first_frame, video.n_frames)
    volumes = plan.volumes
    if request.base and len(volumes[0]) > 1:  # the base's last frame is analyzed again, but is not part of the output
        volumes = [Volume(0, 1), Volume(1, volumes[0].stop), *volumes[1:]]
    run = Run(video, staged, volumes, plan.working_size, workers, settings.progress, frame_hashes, plan.tile_size)
    if not video.lacks_intensity:
        return run
    intensity = estimate_intensity_range(run.map_volumes("Finding the range", _measure_volume_intensity))
    return replace(run, video=replace(video, intensity=intensity))


def _merge_label_parts(run: Run) -> None:
    """Write the shards that several volumes or tiles share."""
    batches = batched(run.store.list_label_parts().items(), _SHARDS_PER_TASK, strict=False)
    deque(run.workers.map(run.store.merge_label_parts, batches), maxlen=0)


def _measure_volume_intensity(job: Job) -> np.ndarray:
    return measure_intensity(job.report_progress(job.subclip.read_raw()))


@contextmanager
def _handle_failure(
    request: Request, transaction: Transaction, checkpoint: Checkpoint, is_resumed: bool
) -> Iterator[None]:
    """Keep the finished tasks' results for resuming, unless a resumed run would fail because of them."""
    try:
        try:
            yield
        except InputError, FrameMismatchError:
            request.fingerprint.check_unchanged()  # a replaced input would otherwise look corrupt
            raise
    except KeyboardInterrupt:
        log.info("Stopping. The same command resumes from here.")
        raise
    except (StorageError, FileNotFoundError) as error:
        raise StorageError(f"{error}; the finished work is kept, and the same command resumes") from None
    except ClusterCountError as error:
        del checkpoint.recipe["n_clusters"]  # no finished task depends on it
        checkpoint.save(transaction.staging)
        raise ClusterCountError(f"{error}; run again with a lower one, which reuses the analysis") from None
    except CorruptScratchError, FrameMismatchError:
        checkpoint.is_corrupt = True
        checkpoint.save(transaction.staging)
        raise
    except (InputError, OptionError, WorkerCheckError) as error:
        is_work_useless = not is_resumed or isinstance(error, InputChangedError)
        if is_work_useless and request.fingerprint.is_input_present():  # a network drive may come back
            with suppress(StorageError):
                transaction.discard()
        raise
