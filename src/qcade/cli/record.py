"""Write a video of an agent's episodes, as MP4 or GIF."""

import argparse
import contextlib
from pathlib import Path

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.cli.watch import add_play_flags, start_playing
from qcade.config.values import number


def add_arguments(parser: flags.Parser) -> None:
    parser.add_argument("--out", required=True, metavar="FILE.mp4|.gif", help="the video")
    parser.add_argument("--q-values", action="store_true", help="draw them beside the game")
    parser.add_argument("--saliency", action="store_true", help="show what each choice depends on")
    parser.add_argument("--episodes", default="1", metavar="N", help="how many (1)")
    parser.add_argument("--fps", metavar="X", help="steps a second (the game's own pace)")
    add_play_flags(parser)
    flags.add_json(parser)


def run(args: argparse.Namespace) -> Result:
    from qcade.video.video import check_video, write_video

    out = Path(args.out).expanduser()
    check_video(out)
    episodes = number("episodes", args.episodes, int, 1, 10**6)
    from qcade.video.recording import Recording

    with contextlib.closing(start_playing(args)) as play:
        recording = Recording(play, episodes, args.q_values, args.saliency)
        write_video(out, recording, play.fps if args.fps is None else args.fps)
    returns, lengths = recording.returns, recording.lengths
    text = f"Wrote {out}: {sum(lengths):,} steps, mean return {sum(returns) / episodes:,.2f}"
    if play.spec.players == 2:
        text += " for the first player, with the agent in both seats"
    return Result(text, {"out": str(out), "returns": returns, "lengths": lengths})
