"""Measure the CPU time that SAM 2.1 tiny takes to track one object. Needs the `detect` extra."""

import time

import numpy as np
import torch
from transformers import Sam2VideoModel, Sam2VideoProcessor

from streamseg.tracking.pretrained.checkpoints import suppress_transformers_logging

MODEL = "facebook/sam2.1-hiera-tiny"


def measure_sam2_cpu_seconds(frames: np.ndarray, box: tuple[float, float, float, float]) -> float:
    """Measure the mean CPU seconds a frame of SAM 2.1 tiny's video predictor, on one thread.

    Loading, preprocessing and the prompted frame are not timed. The predictor attends to up to seven earlier
    frames, so a short clip gives a lower bound on its cost for a long one.

    Parameters
    ----------
    frames
        uint8 RGB (t, y, x, 3), with t of at least 2.
    box
        The object in frame 0, as x0, y0, x1, y1 in pixels.
    """
    if len(frames) < 2:
        raise ValueError(f"`frames` has length {len(frames)}; tracking needs at least 2.")
    with suppress_transformers_logging():
        processor = Sam2VideoProcessor.from_pretrained(MODEL)
        model = Sam2VideoModel.from_pretrained(MODEL, use_safetensors=True)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            session = processor.init_video_session(video=frames)
            processor.add_inputs_to_inference_session(session, frame_idx=0, obj_ids=1, input_boxes=[[list(box)]])
            model(session, frame_idx=0)
            start = time.process_time()
            for index in range(1, len(frames)):
                model(session, frame_idx=index)
            return (time.process_time() - start) / (len(frames) - 1)
    finally:
        torch.set_num_threads(thread_count)
