"""Conversion of frames of any dtype and one to three channels to 8-bit RGB, with one range for the whole video.

The range is estimated from per-frame statistics, so it does not depend on how the video is split into volumes.
"""

import math
import re
from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np

from streamseg.errors import OptionError

# The stored values (low, high) that become 0 and 255: one pair for all channels, or one for each.
type IntensityRange = tuple[tuple[float, float], ...]

FULL_SCALES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
MIN_SAMPLE_COUNT = 1024  # pixels of a frame from which quantiles are computed
MAX_SAMPLE_STRIDE = 8
# The next four are multiples of the noise's standard deviation.
MIN_FOREGROUND_DEVIATION = 2  # almost five standard deviations of the median-filtered noise
MIN_OUTLIER_DEVIATION = 25
MAX_NOISE_SPAN = 8  # a channel whose values span no more than this holds only noise
EMPTY_CHANNEL_SPAN = 64  # keeps the noise of such a channel to 4 gray levels
OUTLIER_AMPLITUDE_RATIO = 3
AMPLITUDE_QUANTILE = 0.9  # over frames, so that a flash or a dropped frame does not count
MAX_OFFSET_RATIO = 2**12  # of a value to the span around it; at this ratio, float32 still resolves 2048 steps

CHANNEL_STATISTICS = np.dtype(
    [
        ("low", np.float32),  # the extremes after a 3x3 median filter, which removes hot and dead pixels
        ("high", np.float32),
        ("background", np.float32),  # the median
        ("amplitude", np.float32),  # the typical deviation of objects from the background
        ("noise", np.float32),  # the standard deviation
        ("step", np.float32),  # the smallest difference between distinct values; NaN if the filtered image is constant
        ("offset", np.float64),  # subtracted from the frame before measuring; 0 unless float32 is too coarse
    ]
)


def parse_intensity_range(argument: Any) -> IntensityRange | None:
    """Convert None, "LOW:HIGH", "LOW,HIGH", a pair of numbers, or several of these to pairs of floats."""
    if argument is None or (isinstance(argument, tuple) and not argument):  # the command's default is ()
        return None
    try:
        texts = [text for item in np.ravel(argument) for text in re.split(r"[\s,:;]+", str(item).strip())]
        pairs = np.array(texts, float).reshape(-1, 2)
    except ValueError:
        pairs = np.empty((0, 2))
    if not pairs.size or not np.isfinite(pairs).all() or (pairs[:, 0] >= pairs[:, 1]).any():
        raise OptionError(
            f"`intensity_range` takes LOW:HIGH with LOW below HIGH, once or for each channel, not {argument!r}"
        )
    return tuple((low, high) for low, high in pairs.tolist())


def measure_intensity(frames: Iterable[np.ndarray]) -> np.ndarray:
    """Compute the `CHANNEL_STATISTICS` (t, channel) of frames (y, x, channel)."""
    return _concatenate_statistics([_measure_frame(frame)[np.newaxis] for frame in frames])


def _concatenate_statistics(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate arrays (t, channel). A grayscale frame among color frames applies to every channel."""
    channel_count = max(part.shape[1] for part in parts)
    return np.concatenate([part if part.shape[1] == channel_count else part[:, [0] * channel_count] for part in parts])


def _measure_frame(frame: np.ndarray) -> np.ndarray:
    """Return the `CHANNEL_STATISTICS` (channel,) of a frame, relative to an offset if float32 would lose its detail."""
    statistics = _measure_float32_frame(frame)
    if np.can_cast(frame.dtype, np.float32):
        return statistics
    for _ in range(2):  # the background is itself rounded to float32, so a second pass may have to refine the offset
        span = np.where(np.isnan(statistics["step"]), statistics["high"] - statistics["low"], statistics["amplitude"])
        needs_offset = np.abs(statistics["background"]) / MAX_OFFSET_RATIO > span
        if not needs_offset.any():
            break
        offsets = statistics["offset"] + np.where(needs_offset, statistics["background"], 0)
        statistics = _measure_float32_frame(frame - offsets)
        statistics["offset"] = offsets
    return statistics


def _measure_float32_frame(frame: np.ndarray) -> np.ndarray:
    image: np.ndarray = np.ascontiguousarray(frame, np.uint16 if frame.dtype == np.uint16 else np.float32)
    height, width, channel_count = image.shape
    if frame.dtype.kind == "f" and not cv2.checkRange(image)[0]:
        is_finite = np.isfinite(image)
        if not is_finite.any():
            return np.full(channel_count, np.nan, CHANNEL_STATISTICS)
        image = np.where(is_finite, image, image[is_finite].min())
    filtered = cv2.medianBlur(image, 3).reshape(image.shape)
    lows, highs = _find_extremes(filtered)
    stride = min(max(1, math.isqrt(height * width // MIN_SAMPLE_COUNT)), MAX_SAMPLE_STRIDE)
    rows, columns = (slice(min(1, side - 1), None, stride) for side in (height, width))

    statistics = np.empty(channel_count, CHANNEL_STATISTICS)
    for channel, (low, high) in enumerate(zip(lows, highs, strict=True)):
        if low == high:  # single pixels are all that the channel can show
            statistics[channel] = (image[..., channel].min(), image[..., channel].max(), low, 0, 0, np.nan, 0)
        else:
            index = (rows, columns, channel)
            statistics[channel] = (low, high, *_measure_samples(image[index], filtered[index]), 0)
    return statistics


def _find_extremes(image: np.ndarray) -> tuple[list[float], list[float]]:
    # Reducing the rows first lets numpy vectorize over interleaved channels.
    return image.min(axis=0).min(axis=0).tolist(), image.max(axis=0).max(axis=0).tolist()


def _measure_samples(raw: np.ndarray, filtered: np.ndarray) -> tuple[float, float, float, float]:
    """Return the background, amplitude, noise and step from the same pixels before and after filtering."""
    samples = filtered.astype(np.float32).ravel()
    last_inlier = (len(samples) - 1) * 99 // 100
    residuals = np.sort(np.abs(raw.ravel() - samples))[: last_inlier + 1]
    # A trimmed root mean square: the median residual is 0 where photons are few.
    noise = cv2.norm(residuals) / math.sqrt(len(residuals))

    samples.sort()
    background = float(samples[len(samples) // 2])
    steps = samples[1:] - samples[:-1]
    deviations = np.sort(np.abs(samples - background))
    # The 99th percentile covers whatever fills the image. The foreground's median covers objects however sparse
    # they are, and ignores a speck that is smaller than they are together.
    foreground = deviations[deviations.searchsorted(np.float32(MIN_FOREGROUND_DEVIATION * noise), "right") :]
    amplitude = max(deviations[last_inlier], foreground[len(foreground) // 2] if len(foreground) else 0)
    return background, amplitude, noise, float(steps[steps > 0].min(initial=np.inf))


def estimate_intensity_range(parts: Iterable[np.ndarray]) -> IntensityRange:
    """Estimate the range of each channel from the `measure_intensity` of each part of a video.

    Channels that fill a standard scale keep it, so that an image gives the same pixels as uint8, 12-bit or float.
    Other channels are stretched between their extremes, without outliers.
    """
    summaries = [_summarize_channel(channel) for channel in _concatenate_statistics(list(parts)).T]
    low, high, background, amplitude, noise, step = np.array(summaries, float).T

    radius = np.maximum(OUTLIER_AMPLITUDE_RATIO * amplitude, MIN_OUTLIER_DEVIATION * noise)
    radius[radius == 0] = np.inf
    black = np.maximum(low, background - radius)
    span = np.minimum(high, background + radius) - black
    signal_to_noise = np.divide(span, noise, out=np.where(span > 0, np.inf, 0), where=noise > 0)
    # Stretching amplifies noise, so a channel gets less gain the further it is behind the clearest one.
    min_ratio = signal_to_noise.max() ** 2 / np.clip(signal_to_noise, 1, EMPTY_CHANNEL_SPAN)
    span = np.maximum(span, np.minimum(min_ratio, EMPTY_CHANNEL_SPAN) * noise)
    white = black + np.where(span > 0, span, np.maximum(1, np.abs(black)))

    full_scale = _find_full_scale(low.min(), high.max())
    if full_scale is not None:
        typical_span = np.minimum(high, background + amplitude) - np.maximum(low, background - amplitude)
        is_empty = signal_to_noise <= MAX_NOISE_SPAN
        keeps_scale = _select_unstretched_channels(typical_span / full_scale, step / full_scale, is_empty)
        black[keeps_scale] = 0
        white[keeps_scale] = full_scale
    pairs = tuple(zip(black.tolist(), white.tolist(), strict=True))
    return pairs[:1] if len(set(pairs)) == 1 else pairs


def _summarize_channel(frames: np.ndarray) -> tuple[float, ...]:
    """Reduce the `CHANNEL_STATISTICS` (t,) of one channel to the same fields for the whole video, without offset."""
    frames = frames[~np.isnan(frames["low"])]
    if not len(frames):
        return 0, 0, 0, 0, 0, np.inf
    offsets = frames["offset"] if frames["offset"].any() else 0  # the scalar keeps the arithmetic in float32
    lows, highs, backgrounds = (frames[field] + offsets for field in ("low", "high", "background"))
    background = np.median(backgrounds)
    amplitudes = frames["amplitude"] + np.abs(backgrounds - background)
    noise = np.median(frames["noise"])
    is_constant = np.isnan(frames["step"])
    if is_constant.all():
        low = lows.min()
        high = highs.max()
        return low, high, background, high - low, noise, np.inf
    # Of a frame that is constant but for hot pixels, only the constant counts.
    low = np.where(is_constant, backgrounds, lows).min()
    high = np.where(is_constant, backgrounds, highs).max()
    amplitudes = amplitudes[amplitudes > 0]
    amplitude = np.quantile(amplitudes, AMPLITUDE_QUANTILE, method="lower") if len(amplitudes) else high - low
    return low, high, background, amplitude, noise, np.nanmin(frames["step"])


def _find_full_scale(low: float, high: float) -> int | None:
    """Return the smallest standard scale that contains the values, if they are constant or span a quarter of it."""
    candidates = (scale for scale in FULL_SCALES if high <= scale and (high - low >= scale / 4 or high == low))
    return next(candidates, None) if low >= 0 else None


def _select_unstretched_channels(span: np.ndarray, step: np.ndarray, is_empty: np.ndarray) -> np.ndarray:
    """Return which channels keep a full scale, from their typical `span` and their `step` as fractions of it."""
    is_lossless = step >= 1 / 300
    was_8_bit = is_lossless.all() and step.min() <= 1 / 200
    if was_8_bit or is_empty.all():
        return np.ones(len(span), bool)
    fills_scale = (span >= 1 / 8) & ~is_empty
    if not fills_scale.any():
        return fills_scale
    # One channel of a color image may be weak, and stretching it alone would change the hues.
    is_weak_color = (len(span) == 3) & (is_lossless | (span >= 1 / 16))
    return fills_scale | is_empty | is_weak_color


def convert_to_rgb8(frame: np.ndarray, intensity: IntensityRange | None) -> np.ndarray:
    """Convert a frame (y, x, channel) to contiguous uint8 (y, x, 3). Without `intensity`, it must be uint8."""
    if intensity is not None:
        # One value for each element of a row: numpy is slow to broadcast over a last axis of length 3.
        row_shape = (frame.shape[1], max(frame.shape[2], len(intensity)))
        black, white = np.transpose(intensity)
        has_large_offset = (np.abs(black) / MAX_OFFSET_RATIO > white - black).any()
        dtype = np.float64 if has_large_offset and not np.can_cast(frame.dtype, np.float32) else np.float32
        scaled = np.empty((frame.shape[0], *row_shape), np.float32)
        np.subtract(frame, np.full(row_shape, black, dtype), out=scaled, dtype=dtype)
        scaled *= np.full(row_shape, 255 / (white - black), np.float32)
        np.fmax(scaled, 0, out=scaled)  # which turns NaN to black too
        np.minimum(scaled, 255, out=scaled)
        frame = cv2.convertScaleAbs(scaled).reshape(scaled.shape)
    match frame.shape[2]:
        case 1:
            return cv2.cvtColor(np.ascontiguousarray(frame), cv2.COLOR_GRAY2RGB)
        case 2:  # magenta and green, the convention for two fluorescence channels
            frame = frame[..., [0, 1, 0]]
    return np.ascontiguousarray(frame)
