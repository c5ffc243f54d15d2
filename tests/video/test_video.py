import sys
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from qcade import UsageError
from qcade.video.text import coloured_spans
from qcade.video.video import write_video

COLOURS = [(200, 30, 30), (30, 200, 30), (30, 30, 200), (200, 30, 30)]


def read(path):
    """Its frames, and its length in seconds."""
    if path.suffix == ".gif":
        with Image.open(path) as gif:
            each = [(f.convert("RGB"), f.info["duration"]) for f in ImageSequence.Iterator(gif)]
        return [np.asarray(frame) for frame, _ in each], sum(time for _, time in each) / 1000
    with av.open(str(path)) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        return frames, video.duration / av.time_base


@pytest.mark.parametrize("name", ["a.mp4", "new/a.gif"])
@pytest.mark.parametrize("shape", [(5, 7), (333, 411)])
def test_frames_keep_their_order_colour_and_pace(name, shape):
    write_video(Path(name), (np.full((*shape, 3), colour, np.uint8) for colour in COLOURS), 5)
    frames, seconds = read(Path(name))
    assert np.allclose([frame[20, 20] for frame in frames], COLOURS, atol=5)
    assert seconds == pytest.approx(0.8, abs=0.02)


def test_a_gif_keeps_a_small_new_colour():
    frames = np.zeros((3, 400, 400, 3), np.uint8)
    frames[:, :100] = 80
    frames[1, 200, 200] = (255, 255, 0)
    write_video(Path("a.gif"), frames, 10)
    assert np.array_equal(read(Path("a.gif"))[0], frames)


def test_a_fast_gif_drops_frames_and_keeps_its_length():
    write_video(Path("a.gif"), (np.full((8, 8), shade / 20) for shade in range(20)), 100)
    frames, seconds = read(Path("a.gif"))
    assert (len(frames), seconds) == (10, pytest.approx(0.2))


def test_text_is_drawn_with_its_colours_at_any_size():
    write_video(Path("a.gif"), ["SF\nFG", "S\x1b[41mF\x1b[0m\nFG", "long line " * 9], 4)
    plain, marked, _ = (frame.astype(int) for frame in read(Path("a.gif"))[0])
    assert plain.max() > 200
    assert (plain[..., 0] - plain[..., 1]).max() < 20 < (marked[..., 0] - marked[..., 1]).max()


def test_markup_in_text_is_only_text():
    spans = coloured_spans("[bold]<b>\x1b[2J\x07\x1b[31mx\x1b[0m\r\ny\n")
    assert "".join(span.text for span in spans) == "[bold]<b>x\ny"
    assert [span.text for span in spans if span.colour] == ["x"]


def test_refusals_come_before_the_first_frame(monkeypatch):
    frames = iter(["a"])
    Path("file").touch()
    for name, fps, words in [
        ("a.avi", 5, ".mp4 or .gif"),
        ("file/a.mp4", 5, "not a writable folder"),
        ("a.mp4", 0, "fps"),
    ]:
        with pytest.raises(UsageError, match=words):
            write_video(Path(name), frames, fps)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UsageError, match=r"pip install .*\[video\]"):
        write_video(Path("a.mp4"), frames, 5)
    assert list(frames) == ["a"]


@pytest.mark.parametrize("frames", [[], ["fine", "fine", np.zeros(3)]])
def test_a_failure_keeps_the_old_file(frames):
    Path("a.mp4").write_text("old")
    with pytest.raises(UsageError):
        write_video(Path("a.mp4"), frames, 5)
    assert [file.read_text() for file in Path().iterdir()] == ["old"]
