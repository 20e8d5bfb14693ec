"""Synthetic clips with exact ground truth, composited from parts of labeled clips and stills.

Most labeled clips show one well-lit, moving object near the center of every frame. Synthetic clips add the missing
cases: several background surfaces; static, small, entering, crossing and touching objects; traffic; and cells.

Sizes and positions are (x, y).
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from streamseg.training import sprites
from streamseg.training.clips import Clip
from streamseg.training.scenes import Layer, Scene
from streamseg.training.sprites import SourceFrames

_MAX_SPRITE_ATTEMPTS = 4
_DEFORMATION_COUNT = 16


def make_dense_clip(sources: Sequence[SourceFrames], seed: int) -> Clip:
    """Generate a densely labeled clip of small objects and polygons in front of textured surfaces."""
    scene = Scene(seed, (24, 64))
    rng = scene.rng
    for mask in sprites.make_horizon_masks(rng, 2 * scene.size):
        _add_surface(scene, sources, mask)
    if rng.random() < 0.3:
        _add_surface(scene, sources, sprites.make_occluder_mask(rng, scene.size * (2, 1)), parallax=1.2)
    first_object = len(scene.layers)

    def sample_images(side: float) -> list[np.ndarray]:
        images = _sample_sprite(scene, sources, max(side, 20)) if rng.random() < 0.4 else []
        mask = sprites.make_polygon_mask(rng, side)
        return images or [sprites.make_textured_sprite(_sample_source(scene, sources), rng, mask)]

    for _ in range(rng.integers(1, 7)):
        _add_object(scene, sample_images(scene.sample_log_uniform(7, 100)), 8, p_static=0.3, p_duplicate=0.4)
    if rng.random() < 0.6:
        side = scene.sample_log_uniform(20, 70)
        _add_meeting(scene, [sample_images(side), sample_images(side)])
    if rng.random() < 0.5:  # the occluder, or the lowest surface, is in front
        scene.layers.append(scene.layers.pop(first_object - 1))
    return scene.render_clip(f"dense synthetic clip {seed}", scene.iter_blank_frames(), 0, "dense")


def make_composite_clip(sources: Sequence[SourceFrames], seed: int) -> Clip:
    """Generate a clip of objects in front of real video, which may be paused, defocused or behind a thin occluder."""
    scene = Scene(seed, (16, 48))
    rng = scene.rng
    for _ in range(rng.choice([1, 1, 2, 2, 3, 4])):
        side = scene.sample_log_uniform(25, 220)
        if images := _sample_sprite(scene, sources, side):
            _add_object(scene, images, max_speed=min(18, 5 + side / 8), p_static=0.15, p_duplicate=0.1)
    side = scene.sample_log_uniform(30, 100)
    if rng.random() < 0.25 and all(pair := [_sample_sprite(scene, sources, side) for _ in range(2)]):
        _add_meeting(scene, pair)
    defocus_sigma = int(rng.choice([0, 0, 0, 1, 2])) * bool(scene.layers)
    if rng.random() < 0.2:
        _add_surface(scene, sources, sprites.make_occluder_mask(rng, scene.size * (2, 1)), parallax=1.2)
    source = _sample_source(scene, sources)
    background = scene.iter_background(source, frame_step=int(rng.choice([0, 0, 1, 1, -1, 2, 4])))
    if defocus_sigma:
        background = ((cv2.GaussianBlur(image, (0, 0), defocus_sigma), labels) for image, labels in background)
    return scene.render_clip(f"composite clip {seed}", background, source.next_id, source.kind)


def make_traffic_clip(sources: Sequence[SourceFrames], seed: int) -> Clip:
    """Generate a fixed camera's clip of objects that follow one another along lanes, in perspective."""
    scene = Scene(seed, (40, 90), p_fixed_camera=1)
    rng = scene.rng
    side = scene.sample_log_uniform(18, 80)
    speed = scene.sample_log_uniform(0.02, 0.7)  # sides per frame
    angle = rng.uniform(0, 2 * np.pi)
    direction = np.array([np.cos(angle), 0.7 * np.sin(angle)])
    perspective = rng.uniform(0, 1.2) * direction[1]
    shadow_offset = rng.normal((0, 0.2), (0.4, 0.1))
    shadow_opacity = rng.choice([0, rng.uniform(0.1, 0.49)])  # below 0.5, so that a shadow has no label
    shadows = []
    images: list[np.ndarray] = []
    for lane in range(rng.integers(1, 4)):
        center = scene.size * rng.uniform(0.45, 0.55, 2) + (lane - 0.7) * side * direction[::-1] * (1.1, -1.1)
        heading = rng.choice([-1, 1])
        distance = -0.6 * scene.size[0] / side - speed * scene.frame_count
        while (distance := distance + rng.uniform(1.1, 6 + 10 * speed)) < 0.4 * scene.size[0] / side:
            if not images or rng.random() < 0.7:
                images = _sample_sprite(scene, sources, side * rng.uniform(0.8, 1.2), speed * side / 3)
            if not images:
                continue
            steps = np.full(scene.frame_count, speed * rng.uniform(0.85, 1.15))
            if rng.random() < 0.25:
                steps[slice(*sorted(rng.integers(-20, scene.frame_count + 20, 2).clip(0)))] = 0
            travel = heading * side * (distance + steps.cumsum())
            scales = np.exp(perspective * (travel / scene.size[1] * 2).clip(-1.5, 1))
            centers = center + (travel * np.sqrt(scales))[:, None] * direction
            scene.layers.append(Layer(images, centers, scales=scales))
            silhouette = cv2.blur((images[0] * (0, 0, 0, shadow_opacity)).astype(np.uint8), (3, 3))
            shadows.append(Layer([silhouette], centers + side * scales[:, None] * shadow_offset, scales=scales))
    scene.layers[:0] = shadows
    source = _sample_source(scene, sources)
    image, labels = next(scene.iter_background(source, frame_step=0))
    if rng.random() < 0.5:  # a road or a floor
        surface = sprites.make_textured_sprite(source, rng, np.ones(labels.shape, bool))[..., :3]
        image = cv2.addWeighted(surface, 0.8, image, 0.2, 0)
    # The static objects of the image count as background, as they do in footage from a fixed camera.
    background = ((image.copy(), np.zeros_like(labels)) for _ in range(scene.frame_count))
    return scene.render_clip(f"traffic clip {seed}", background, 1, "objects")


def make_arena_clip(sources: Sequence[SourceFrames], seed: int) -> Clip:
    """Generate a clip of identical animals on a plain floor. Pairs meet, and then reverse or pass each other."""
    scene = Scene(seed, (24, 70), p_fixed_camera=1)
    rng = scene.rng
    color = _add_plain_background(scene, sources)
    radii = scene.sample_log_uniform(5, 24) * np.array([1, rng.uniform(0.35, 1)])
    texture_std = float(rng.choice([0, 0.03, 0.1]))
    speed = scene.sample_log_uniform(0.5, 2 + radii[0] / 6)
    for _ in range(rng.integers(1, 6)):
        times = scene.get_times(0.5) + rng.normal(0, 2)  # the early rounds are fitted on the middle frames
        pause = rng.choice([0, 0, rng.uniform(0, 15)])
        times = times - times.clip(-pause, pause)
        meeting_point = scene.size * rng.uniform(0.15, 0.85, 2) + times * rng.normal(0, rng.choice([0, speed / 2]), 2)
        body_angle = rng.uniform(0, 2 * np.pi)
        rotation = cv2.getRotationMatrix2D((0, 0), np.degrees(body_angle), 1)[:, :2]
        contact_angle = rng.choice([0, rng.uniform(0, np.pi)])
        contact = rotation @ (radii * (np.cos(contact_angle), np.sin(contact_angle))) * rng.uniform(0.8, 1.02)
        normal = contact / np.hypot(*contact)
        reverses_direction = rng.random() < 0.7
        for sign in (-1, 1):
            before, after = speed * (rng.uniform(0.2, 1.5, (2, 1)) * normal + rng.normal(0, 0.4, (2, 2)))
            if reverses_direction:
                offsets = contact + np.where(times < 0, -times * before, times * after)
            else:
                offsets = contact[::-1] * (0.5, -0.5) + times * before
            centers = meeting_point + sign * offsets
            angles = np.degrees(body_angle) + times[:, 0] * rng.normal(0, rng.choice([0, 2]))
            scene.layers.append(
                Layer([sprites.make_blob_sprite(rng, radii, color, texture_std)], centers, angles=angles)
            )
    return scene.render_clip(f"arena clip {seed}", scene.iter_blank_frames(), 0, "objects")


def make_rest_clip(sources: Sequence[SourceFrames], seed: int) -> Clip:
    """Generate a clip of pairs of plain animals that touch briefly. One may rest before that, and one after it.

    The motion then passes from one animal to the other, so the optical flow suggests the wrong continuation.
    """
    scene = Scene(seed, (50, 100), p_fixed_camera=1)
    rng = scene.rng
    color = _add_plain_background(scene, sources)
    radii = scene.sample_log_uniform(9, 24) * np.array([1, rng.uniform(0.4, 1)])
    sprite = sprites.make_blob_sprite(rng, radii, color, float(rng.choice([0, 0, 0.03])))
    pair_count = rng.integers(1, 4)
    for pair in range(pair_count):
        times = scene.get_times(rng.uniform(0.35, 0.65))
        angle = rng.normal(0, 0.2) if pair_count > 1 else rng.uniform(0, np.pi)
        direction = np.array([np.cos(angle), np.sin(angle)])
        center = scene.size * (rng.uniform(0.35, 0.65), (pair + 0.5) / pair_count)
        half_distance = radii[0] * rng.uniform(0.85, 1.02)
        resting = rng.integers(3, size=2)  # before and after the contact: the animal that rests, or 2 for neither
        for animal, sign in enumerate((-1, 1)):
            before, after = rng.uniform(0.7, 3, 2) * (resting != animal)
            distances = half_distance + np.where(times < 0, -times * before, times * after)
            angles = np.full(scene.frame_count, -np.degrees(angle))
            scene.layers.append(Layer([sprite], center + sign * distances * direction, angles=angles))
    return scene.render_clip(f"rest clip {seed}", scene.iter_blank_frames(), 0, "objects")


def make_fence_clip(sources: Sequence[SourceFrames], seed: int) -> Clip:
    """Generate a densely labeled clip of surfaces and a few objects behind a row of poles."""
    scene = Scene(seed, (8, 28), p_fixed_camera=0.7)
    rng = scene.rng
    for mask in sprites.make_horizon_masks(rng, 2 * scene.size):
        _add_surface(scene, sources, mask)
    for _ in range(rng.integers(3)):
        if images := _sample_sprite(scene, sources, scene.sample_log_uniform(30, 100)):
            _add_object(scene, images, max_speed=6, p_static=0.2, p_duplicate=0)
    spacing = rng.integers(35, 120)
    is_pole = (np.arange(2 * scene.size[0]) + rng.integers(spacing)) % spacing < rng.integers(3, 11)
    _add_surface(scene, sources, np.tile(is_pole, (2 * scene.size[1], 1)), parallax=1.2)
    return scene.render_clip(f"fence clip {seed}", scene.iter_blank_frames(), 0, "dense")


def make_tray_clip(sources: Sequence[SourceFrames], seed: int) -> Clip:
    """Generate a clip of a few large, similar objects with thin gaps between them, which resemble a fence."""
    scene = Scene(seed, (8, 28), p_fixed_camera=1)
    rng = scene.rng
    color = _add_plain_background(scene, sources) * rng.uniform(rng.choice([0.2, 1]), 1, 3)
    counts = rng.integers((2, 1), (6, 4))
    gap = rng.uniform(4, 14)
    margin = rng.uniform(0, 12, 2)
    pitch = (scene.size - 2 * margin) / counts
    texture_std = float(rng.choice([0, 0.05, 0.12]))
    exponent = int(rng.choice([4, 20, 40]))
    for index in np.ndindex(*counts):
        sprite = sprites.make_blob_sprite(rng, (pitch - gap) / 2, color, texture_std, exponent)
        scene.layers.append(Layer([sprite], margin + pitch * np.add(index, 0.5) + scene.background_offsets))
    return scene.render_clip(f"tray clip {seed}", scene.iter_blank_frames(), 0, "dense")


def make_cell_clip(sources: Sequence[SourceFrames], seed: int) -> Clip:
    """Generate a clip of up to hundreds of similar cells, which are static or drift slowly. Some touch."""
    scene = Scene(seed, (3, 22), p_fixed_camera=0.8)
    rng = scene.rng
    color = _add_plain_background(scene, sources)
    is_packed = rng.random() < 0.5  # like tissue, or the wells of a plate
    radius = scene.sample_log_uniform(10, 40) if is_packed else scene.sample_log_uniform(3.5, 16)
    spacing = 2 * radius + rng.uniform(3, 10) if is_packed else radius * scene.sample_log_uniform(2.6, 9)
    jitter = 0 if is_packed else rng.uniform(0, 0.5) * (spacing - 1.6 * radius)
    variation = rng.uniform(0, 0.03 if is_packed else 0.25)
    exponent = int(rng.choice([2, 4, 20, 20])) if is_packed else 2
    texture_std = float(rng.choice([0, 0.05, 0.15]))
    drift = rng.choice([0, 0, 0.2, 0.8])
    for index in np.ndindex(*(scene.size / spacing).astype(int)):
        radii = radius * rng.uniform(1 - variation, 1 + variation, 2)
        sprite = sprites.make_blob_sprite(
            rng, radii, color * rng.uniform(1 - variation, 1 + variation), texture_std, exponent
        )
        centers = spacing * np.add(index, 0.6) + rng.uniform(-jitter, jitter, 2) + scene.background_offsets
        centers = centers + rng.normal(0, drift, centers.shape).cumsum(axis=0)
        scene.layers.append(
            Layer([sprite], centers, angles=np.full(scene.frame_count, rng.uniform(0, 180 * (exponent == 2))))
        )
    return scene.render_clip(f"cell clip {seed}", scene.iter_blank_frames(), 0, "dense")


def animate_still(source: SourceFrames, seed: int) -> Clip:
    """Turn a labeled image into a short clip, in which the camera and most of the objects move."""
    scene = Scene(seed, (6, 13), p_fixed_camera=0.25)
    rng = scene.rng
    source_size = np.array(source.labels[0].shape[::-1])
    scene.size = np.maximum(source_size * np.sqrt(scene.size.prod() / source_size.prod()) / 2, 8).astype(int) * 2
    scene.background_offsets = scene.background_offsets.clip(-0.12 * scene.size, 0.12 * scene.size)
    margin = np.ceil(abs(scene.background_offsets).max(axis=0)).astype(int)
    size = (scene.size + 2 * margin).tolist()
    image = cv2.resize(source.images[0], size, interpolation=cv2.INTER_AREA)
    labels = cv2.resize(source.labels[0], size, interpolation=cv2.INTER_NEAREST_EXACT)
    speed = scene.sample_log_uniform(0.4, 6)
    is_hole = np.zeros(labels.shape, bool)
    for object_id in sprites.find_object_ids(labels, source.kind):
        if rng.random() < 0.25:
            continue
        mask = labels == object_id
        is_hole |= mask
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        sprite = np.dstack([image, 255 * mask.view(np.uint8)])[top : top + height, left : left + width]
        images = sprites.deform_sprite(sprite, rng, scene.frame_count, speed * rng.uniform(0.2, 1))
        velocities = rng.normal(0, (speed, speed / 2)) + rng.normal(0, speed / 3, (scene.frame_count, 2))
        path = (velocities * min(1, np.sqrt(width * height) / speed / 15)).cumsum(axis=0)
        path += scene.background_offsets * rng.choice([0, 1, 1])  # the camera may follow the object
        center = np.array([left + width / 2, top + height / 2]) - margin
        scene.layers.append(Layer(images, center + path - path[len(path) // 2]))
    scene.layers.sort(key=lambda layer: layer.centers[0, 1] + len(layer.images[0]) / 2)  # the lowest is in front
    image, labels = _fill_holes(cv2.dilate(is_hole.view(np.uint8), np.ones((5, 5), np.uint8)) > 0, image, labels)
    translations = [np.column_stack([np.eye(2), offset - margin]) for offset in scene.background_offsets]
    background = (
        (
            cv2.warpAffine(image, translation, scene.size.tolist(), borderMode=cv2.BORDER_REPLICATE),
            cv2.warpAffine(labels, translation, scene.size.tolist(), None, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE),
        )
        for translation in translations
    )
    return scene.render_clip(f"animated still {seed}", background, source.next_id, source.kind)


def _fill_holes(is_hole: np.ndarray, *images: np.ndarray) -> list[np.ndarray]:
    """Fill the holes of each image by reflection about the nearest pixel outside them, which continues textures."""
    nearest = distance_transform_edt(is_hole, return_distances=False, return_indices=True).clip(0)
    reflected = (2 * nearest - np.indices(is_hole.shape)).clip(0, np.reshape(is_hole.shape, (2, 1, 1)) - 1)
    y, x = np.where(is_hole[tuple(reflected)], nearest, reflected)
    return [image[y, x] for image in images]


def _sample_source(scene: Scene, sources: Sequence[SourceFrames]) -> SourceFrames:
    """Draw a source. Stills are numerous, so a clip counts as much as a still for each three of its frames."""
    weights = np.array([len(source.images) + 2 for source in sources])
    return sources[scene.rng.choice(len(sources), p=weights / weights.sum())]


def _sample_sprite(scene: Scene, sources: Sequence[SourceFrames], side: float, speed: float = 1) -> list[np.ndarray]:
    """Extract an object about `side` pixels wide, if one is found. One from a still may deform at about `speed`."""
    for _ in range(_MAX_SPRITE_ATTEMPTS):
        images = sprites.extract_sprite(_sample_source(scene, sources), scene.rng, side)
        if len(images) == 1 and scene.rng.random() < 0.7:
            return sprites.deform_sprite(images[0], scene.rng, _DEFORMATION_COUNT, speed * scene.rng.uniform(0.3, 2))
        if images:
            return images
    return []


def _add_surface(scene: Scene, sources: Sequence[SourceFrames], mask: np.ndarray, parallax: float = 1) -> None:
    """Add a textured layer in the shape of `mask`, which moves `parallax` times as fast as the background."""
    image = sprites.make_textured_sprite(_sample_source(scene, sources), scene.rng, mask)
    scene.layers.append(Layer([image], scene.size / 2 + parallax * scene.background_offsets))


def _add_plain_background(scene: Scene, sources: Sequence[SourceFrames]) -> np.ndarray:
    """Add a nearly uniform surface, and return an RGB color that contrasts with it."""
    rng = scene.rng
    dark = rng.uniform(0, 70)
    levels = rng.permutation([dark, dark + rng.uniform(35, 185)])
    floor_color, color = levels[:, None] * rng.uniform(1 - rng.choice([0, 0, 0.2, 0.9]), 1, (2, 3))
    image = sprites.make_textured_sprite(_sample_source(scene, sources), rng, np.ones(2 * scene.size[::-1], bool))
    texture = image[..., :3].mean(axis=2, keepdims=True)
    texture = (texture - texture.mean()) / (texture.std() + 1) * rng.choice([0, 0, 2, 5])
    image[..., :3] = (floor_color + texture).clip(0, 255)
    scene.layers.append(Layer([image], scene.size / 2 + scene.background_offsets))
    return color


def _add_meeting(scene: Scene, pair: list[list[np.ndarray]]) -> None:
    """Add two objects that come from opposite sides, stand side by side, and go back."""
    rng = scene.rng
    times = scene.get_times(rng.uniform(0.35, 0.65))
    distances = (abs(times) - rng.uniform(0, 0.35) * scene.frame_count).clip(0)
    center = rng.uniform(0.3, 0.7, 2) * scene.size + scene.background_offsets
    for sign, images in zip((-1, 1), pair, strict=True):
        offsets = distances * scene.sample_log_uniform(1, 7) * np.array([1, rng.normal(0, 0.15)])
        offsets[:, 0] += rng.uniform(0.2, 0.35) * images[0].shape[1]
        scene.layers.append(Layer(images, center + sign * offsets))


def _add_object(scene: Scene, images: list[np.ndarray], max_speed: float, p_static: float, p_duplicate: float) -> None:
    """Add an object that is static with probability `p_static`, and otherwise moves, and may pause or turn back."""
    rng = scene.rng
    centers = rng.uniform((0.15, 0.2), 0.85) * scene.size + scene.background_offsets
    if rng.random() < p_static:
        scene.layers.append(Layer(images[: rng.choice([1, len(images)])], centers))
        return
    speed = scene.sample_log_uniform(0.8, max_speed)
    times = scene.get_times(rng.uniform(0.2, 0.8))
    has_duplicate = rng.random() < p_duplicate
    if not has_duplicate:
        times = rng.choice([times, times, times, abs(times), times - times.clip(0, rng.uniform(5, 30))])
    displacements = times * speed * np.array([rng.choice([-1, 1]), rng.normal(0, 0.2)])
    blur_length = int(speed * rng.uniform(0, 0.7)) | 1
    scene.layers.append(Layer(images, centers + displacements, blur_length))
    if has_duplicate:  # an identical object crosses the first, so only motion distinguishes them
        duplicate_centers = centers + rng.normal(0, 8, 2) - displacements * rng.uniform(0.5, 1.5)
        scene.layers.append(Layer(images, duplicate_centers, blur_length))
