"""The demo's clip, generated procedurally."""

from collections.abc import Iterator

import cv2
import numpy as np

WIDTH, HEIGHT = 800, 450
FRAME_COUNT = 75
DEMO_PROMPTS = (
    {"name": "pink fish", "frame": 0, "points": [(130, 115)]},
    {"name": "yellow fish", "frame": 0, "points": [(690, 100)]},
    {"name": "orange fish", "frame": 0, "points": [(130, 335)]},
)
_PAN_DISTANCE = 120  # pixels


def demo_frames() -> Iterator[np.ndarray]:
    """Yield the demo's uint8 RGB frames (450, 800, 3): three moving fish sprites on a panning background."""
    rng = np.random.default_rng(0)
    water = _make_water(rng, WIDTH + _PAN_DISTANCE)
    pink = _make_fish(rng, (190, 130), (235, 95, 150), stripe_count=9)
    yellow = np.fliplr(_make_fish(rng, (160, 140), (245, 215, 70), stripe_count=6))
    orange = _make_fish(rng, (250, 160), (250, 125, 40), stripe_count=4)
    for time in np.linspace(0, 1, FRAME_COUNT):
        left = round(_PAN_DISTANCE * time)
        frame = water[:, left : left + WIDTH]
        frame = _draw_sprite(frame, pink, 130 + 250 * time, 115 + 25 * np.sin(7 * time), -12 * np.cos(7 * time))
        frame = _draw_sprite(frame, yellow, 690 - 90 * time, 100 + 130 * time, 10 + 20 * time)
        yield _draw_sprite(frame, orange, 130 + 380 * time, 335 - 14 * np.sin(8 * time), 6 * np.cos(8 * time))


def _make_noise(rng: np.random.Generator, width: int, height: int, period: int) -> np.ndarray:
    """Return smooth noise (height, width, 1) of about unit variance, which varies over `period` pixels."""
    samples = rng.standard_normal((height // period + 2, width // period + 2))
    return cv2.resize(samples, (width, height), interpolation=cv2.INTER_CUBIC)[..., None]


def _make_water(rng: np.random.Generator, width: int) -> np.ndarray:
    """Return an RGB background that darkens with depth, with caustics and fine texture for the optical flow."""
    depth = np.linspace(0, 1, HEIGHT)[:, None, None]
    color = (1 - depth) * (40, 150, 190) + depth * (10, 65, 125)
    caustics = sum(np.exp(-3 * abs(_make_noise(rng, width, HEIGHT, period))) for period in (70, 45, 30))
    shading = 1 + 0.05 * _make_noise(rng, width, HEIGHT, 150) + 0.02 * _make_noise(rng, width, HEIGHT, 5)
    return (color * shading + (16 - 10 * depth) * caustics).clip(0, 255).astype(np.uint8)


def _make_fish(
    rng: np.random.Generator, size: tuple[int, int], color: tuple[int, ...], stripe_count: int
) -> np.ndarray:
    """Return an RGBA sprite of `size` (width, height): a striped fish that faces right."""
    width, height = size
    y, x = np.mgrid[-1 : 1 : 2j * height, -1 : 1 : 2j * width]  # supersampled, for anti-aliasing
    body = np.hypot((x - 0.18) / 0.78, y / (0.68 - 0.14 * x))
    tail = (x < -0.4) & (abs(y) < -1.4 * (x + 0.42)) & (x > -0.8 - 0.3 * y**2)
    fins = np.hypot((x + 0.3 * abs(y) - 0.22) / 0.36, (y + 0.05) / 0.92) < 1
    stripes = np.tanh(3 * np.sin(np.pi * stripe_count * (x + 0.25 * y**2))) * (x < 0.5)
    shading = np.where(body < 1, 1 - 0.15 * body**3 + 0.08 * stripes, 0.86 + 0.05 * np.sin(40 * y / (x - 1.2)))
    rgb = color * (shading[..., None] + 0.025 * _make_noise(rng, 2 * width, 2 * height, 8))
    eye_distance = np.hypot((x - 0.66) * width, (y + 0.14) * height) / height
    rgb[eye_distance < 0.11] = 245
    rgb[eye_distance < 0.07] = 30
    rgba = np.dstack([rgb, 255 * ((body < 1) | tail | fins)]).clip(0, 255).astype(np.uint8)
    return cv2.resize(rgba, size, interpolation=cv2.INTER_AREA)


def _draw_sprite(frame: np.ndarray, sprite: np.ndarray, x: float, y: float, degrees: float) -> np.ndarray:
    """Return a copy of `frame` with the RGBA `sprite` centered on (x, y), rotated counterclockwise by `degrees`."""
    center = (sprite.shape[1] / 2, sprite.shape[0] / 2)
    transform = cv2.getRotationMatrix2D(center, degrees, 1)
    transform[:, 2] += np.subtract((x, y), center)
    rgba = cv2.warpAffine(sprite, transform, (WIDTH, HEIGHT))
    alpha = rgba[..., 3] / np.float32(255)
    return cv2.blendLinear(rgba[..., :3], frame, alpha, 1 - alpha)
