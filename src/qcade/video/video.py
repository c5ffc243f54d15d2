"""Frames to an MP4 or a GIF, one at a time, so that a long video needs no more memory."""

import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from qcade.config.values import number
from qcade.errors import UsageError, import_extra
from qcade.runs.files import output_kind, replacing
from qcade.state import Array
from qcade.video.pictures import as_rgb, at_viewing_size, fitted
from qcade.video.text import text_picture

LEAST_SIDE, MOST_SIDE = 400, 1920
# Browsers play a GIF that asks for more at 10 frames a second.
FASTEST_GIF = 50
PALETTE_TOLERANCE = 24


def check_video(path: Path) -> str:
    """The video's suffix. Refuses what `write_video` would, for a caller with work to do first."""
    kind = output_kind(path, ".mp4", ".gif")
    for module in ("av", "PIL"):
        import_extra(module, "video")
    return kind


def video_picture(frame: Array | str) -> Array:
    try:
        picture = text_picture(frame) if isinstance(frame, str) else as_rgb(frame)
    except ValueError as error:
        raise UsageError(f"Cannot film this: {error}. Render RGB arrays or text.") from None
    return at_viewing_size(picture, 1 if isinstance(frame, str) else LEAST_SIDE, MOST_SIDE)


def write_video(path: Path, frames: Iterable[Array | str], fps: float) -> None:
    """MP4 or GIF, by the suffix. Frames are RGB arrays or ANSI text; the first sets the size."""
    gif = check_video(path) == ".gif"
    rate = Fraction(number("fps", fps, float, 0.1, 1000)).limit_denominator(1001)
    av = import_extra("av", "video")
    if gif and rate > FASTEST_GIF:
        frames, rate = _thinned(frames, FASTEST_GIF / rate), Fraction(FASTEST_GIF)
    pictures = map(video_picture, frames)
    first = next(pictures, None)
    if first is None:
        raise UsageError(f"There are no frames for {path}. Play at least one step.")
    height, width = (side + side % 2 for side in first.shape[:2])  # H.264 needs even sides
    sized = (fitted(picture, height, width) for picture in itertools.chain([first], pictures))
    options = {} if gif else {"movflags": "+faststart"}
    with (
        replacing(path) as partial,
        av.open(str(partial.absolute()), "w", "gif" if gif else "mp4", options) as container,
    ):
        stream = container.add_stream("gif" if gif else "libx264", rate)
        stream.width, stream.height = width, height
        stream.pix_fmt = "pal8" if gif else "yuv420p"
        stream.options = {} if gif else {"crf": "18", "preset": "veryfast"}
        for index, pixels in enumerate(_with_palettes(sized) if gif else sized):
            frame = av.VideoFrame.from_ndarray(pixels, "pal8" if gif else "rgb24")
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _thinned(frames: Iterable[Array | str], share: Fraction) -> Iterator[Array | str]:
    for index, frame in enumerate(frames):
        if index * share // 1 > (index - 1) * share // 1:
            yield frame


def _with_palettes(pictures: Iterable[Array]) -> Iterator[Any]:
    """Keeps the first frame's palette wherever it serves, since only then are changes stored."""
    from PIL import Image

    first, had_own_palette = None, False
    for picture in pictures:
        image = Image.fromarray(picture)
        indexed = image.quantize(palette=first, dither=Image.Dither.NONE) if first else image
        error = cv2.absdiff(np.asarray(indexed.convert("RGB")), picture).max()
        misfit = bool(error > PALETTE_TOLERANCE)
        if misfit or not first:
            indexed = image.quantize(255, Image.Quantize.MAXCOVERAGE)
            first = first or indexed
        colours = np.reshape(indexed.getpalette() or [], (-1, 3))
        palette = np.zeros((256, 4), np.uint8)  # ARGB; the spare entries are transparent
        palette[: len(colours), 0], palette[: len(colours), 1:] = 255, colours
        # FFmpeg would compare indices with a frame that had another palette. Changing the spare
        # entry makes it store this one whole.
        palette[-1, -1], had_own_palette = had_own_palette, misfit
        yield np.asarray(indexed), palette
