"""Whatever a game draws or observes, as RGB bytes."""

import math
from typing import Any

import cv2
import numpy as np

from qcade.spec import Field
from qcade.state import Array

MOST_TILES = 16
HEAT_COLOUR = (255, 110, 0)


def as_rgb(frame: Any) -> Array:
    """From grey, RGB or RGBA, in bytes or in floats from 0 to 1."""
    pixels = np.asarray(frame)
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    shaped = pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4) and pixels.size
    if not shaped or pixels.dtype.kind not in "biuf":
        raise ValueError(f"an array of {pixels.dtype} with shape {pixels.shape} is no picture")
    if pixels.dtype != np.uint8:
        fractions = pixels.dtype.kind in "bf"
        values = np.nan_to_num(pixels.astype(np.float32))
        if fractions and values.max() <= 1:
            values *= 255
        pixels = values.round().clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(pixels.repeat(3, 2) if pixels.shape[2] == 1 else pixels[..., :3])


def scaled(picture: Array, factor: float) -> Array:
    """Enlarging keeps pixels square and sharp."""
    if factor == 1:
        return picture
    height, width = (max(1, round(side * factor)) for side in picture.shape[:2])
    method = cv2.INTER_NEAREST if factor > 1 else cv2.INTER_AREA
    resized: Array = cv2.resize(picture, (width, height), interpolation=method)
    return resized


def at_viewing_size(picture: Array, least: int, most: int) -> Array:
    longer = max(picture.shape[:2])
    return scaled(picture, most / longer if longer > most else math.ceil(least / longer))


def fitted(picture: Array, height: int, width: int) -> Array:
    """Shrunk if need be, then padded with black at the bottom and right."""
    if picture.shape[:2] == (height, width):
        return picture
    picture = scaled(picture, min(1, height / picture.shape[0], width / picture.shape[1]))
    spare = (0, height - picture.shape[0]), (0, width - picture.shape[1]), (0, 0)
    return np.pad(picture, spare)


def observed_tiles(field: Field, stack: Array) -> list[Array]:
    """A picture for each frame of [frames, *field.shape], or each channel if they are no colours.

    Values are stretched over the whole stack, so that a board of 0, 1 and 2 is visible.
    """
    stack = field.channels_last(stack)
    if stack.dtype != np.uint8 or stack.max() < 32:
        values = np.nan_to_num(stack.astype(float), posinf=0, neginf=0)
        low = min(0.0, values.min())
        stack = ((values - low) * 255 / ((values.max() - low) or 1)).round().astype(np.uint8)
    if stack.shape[-1] not in (1, 3):
        stack = np.moveaxis(stack, -1, 1).reshape(-1, *stack.shape[1:3])
    return [as_rgb(tile) for tile in stack[-MOST_TILES:]]


def side_by_side(pictures: list[Array], columns: int = 4) -> Array:
    """In rows, with a grey line between them."""
    height, width = (max(picture.shape[axis] for picture in pictures) + 1 for axis in (0, 1))
    columns = min(columns, len(pictures))
    sheet = np.full((height * math.ceil(len(pictures) / columns), width * columns, 3), 96, np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // columns * height, index % columns * width
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return sheet[:-1, :-1]


def with_heat(picture: Array, heat: Array, region: Any = np.s_[:, :]) -> Array:
    """The picture in grey, and orange as far as `heat`, stretched over `region`, is near 1."""
    share = np.zeros(picture.shape[:2], np.float32)
    size = share[region].shape[::-1]
    share[region] = 0.85 * cv2.resize(heat, size, interpolation=cv2.INTER_NEAREST)
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    blend: Array = (0.8 * grey * (1 - share))[..., None] + share[..., None] * HEAT_COLOUR
    return blend.astype(np.uint8)
