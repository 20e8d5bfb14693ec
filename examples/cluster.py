"""Segment a video on a dask cluster: on this machine, at a scheduler's address, or on SLURM.

python cluster.py                                            a synthetic clip, on a LocalCluster
python cluster.py clip.mp4 out.zarr
python cluster.py clip.mp4 out.zarr --on tcp://head:8786
python cluster.py clip.mp4 out.zarr --on slurm               needs dask-jobqueue

Every worker must be able to reach both paths: use a shared directory, or URLs such as s3://.
"""

import argparse
from itertools import islice
from pathlib import Path

from distributed import Client, LocalCluster

import streamseg
from streamseg.showcase.clip import demo_frames
from streamseg.video import write_video


def segment_on_local_cluster(video, store):
    """Segment on local processes. streamseg uses the `Client` that is open."""
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster):
        return streamseg.segment(video, store, progress=True)


def segment_on_slurm(video, store, job_count=4, core_count=4):
    """Segment on SLURM. Work starts with the first job, and `workers` splits the video for all of them."""
    from dask_jobqueue import SLURMCluster

    cluster = SLURMCluster(cores=core_count, processes=core_count, memory=f"{2 * core_count}GB", walltime="02:00:00")
    with cluster, Client(cluster):
        cluster.scale(jobs=job_count)
        return streamseg.segment(video, store, workers=job_count * core_count, progress=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video", nargs="?")
    parser.add_argument("store", nargs="?", default="cluster.zarr")
    parser.add_argument("--on", default="local", help="local, slurm, or a scheduler's address")
    arguments = parser.parse_args()
    if arguments.video is None:
        arguments.video = "cluster.mp4"
        if not Path(arguments.video).exists():
            write_video(arguments.video, islice(demo_frames(), 24))
    if arguments.on == "local":
        print(segment_on_local_cluster(arguments.video, arguments.store))
    elif arguments.on == "slurm":
        print(segment_on_slurm(arguments.video, arguments.store))
    else:
        print(streamseg.segment(arguments.video, arguments.store, scheduler=arguments.on, progress=True))
