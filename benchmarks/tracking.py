"""Identity F1 and time for each frame, beside the `trackers` package's ByteTrack and C-BIoU.

    uv venv /tmp/peers && uv pip install --python /tmp/peers trackers==2.6.1
    python benchmarks/tracking.py --peers /tmp/peers/bin/python [--seeds 5] [MOT_FOLDER ...]

That package needs NumPy 2, so it runs in an environment of its own, on the same boxes and timestamps. All
three trackers have their defaults. A peer runs with and without the timestamps, and its better score and
time count. Times are the thread's own CPU time inside `update`.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "support"))

import scenes  # noqa: E402

PEERS = {"ByteTrack": "ByteTrackTracker", "C-BIoU": "CBIoUTracker"}
Figures = dict[str, tuple[float, float]]
"""IDF1 and milliseconds a frame, by scene."""


def run_ours(shots: list[scenes.Shot]) -> tuple[float, float]:
    from boxcar import Tracker

    found = [scenes.detections_of(shot.boxes, shot.scores, shot.class_ids, shot.size_hw) for shot in shots]
    tracker, started = Tracker(), time.thread_time()
    tracked = [tracker.update(each, shot.time_s) for each, shot in zip(found, shots, strict=True)]
    frame_ms = 1e3 * (time.thread_time() - started) / len(shots)
    return scenes.idf1(shots, [(each.boxes_xyxy, each.track_ids) for each in tracked]), frame_ms


def run_peer(name: str, shots: list[scenes.Shot]) -> tuple[float, float]:
    scores, times_ms = zip(*(run_peer_once(name, shots, timed) for timed in (True, False)), strict=True)
    return max(scores), min(times_ms)


def run_peer_once(name: str, shots: list[scenes.Shot], timed: bool) -> tuple[float, float]:
    import supervision
    import trackers

    found = [supervision.Detections(shot.boxes, None, shot.scores, shot.class_ids) for shot in shots]
    tracker, started = getattr(trackers, PEERS[name])(), time.thread_time()
    tracked = [
        tracker.update(each, timestamp=shot.time_s if timed else None)
        for each, shot in zip(found, shots, strict=True)
    ]
    frame_ms = 1e3 * (time.thread_time() - started) / len(shots)
    return scenes.idf1(shots, [(each.xyxy, each.tracker_id) for each in tracked]), frame_ms


def measure(run: Callable[[list[scenes.Shot]], tuple[float, float]], arguments: Any) -> Figures:
    figures = {folder.name: run(scenes.recorded(folder)) for folder in arguments.folders}
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for name, setting in scenes.SETTINGS.items():
        figures[name] = tuple(np.mean([run(scenes.simulate(setting, seed)) for seed in seeds], axis=0))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    recordings = sorted((ROOT.parent / "shared/data/tracks").glob("*/"))
    parser.add_argument("folders", nargs="*", type=Path, default=recordings, help="with det.txt and gt.txt")
    parser.add_argument("--peers", required=True, help="a Python that has the trackers package")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=100, help="the constants were chosen below 100")
    parser.add_argument("--as-peer", choices=PEERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_peer:
        print(json.dumps(measure(lambda shots: run_peer(arguments.as_peer, shots), arguments)))
        return
    columns = {"Boxcar": measure(run_ours, arguments)}
    for name in PEERS:
        command = [arguments.peers, *sys.argv, "--as-peer", name]
        columns[name] = json.loads(subprocess.check_output(command))
    print(f"| Scene | {' | '.join(columns)} | Time, as a share of the faster peer's |\n{'|---' * 5}|")
    missed = []
    for scene in columns["Boxcar"]:
        scores, times_ms = zip(*(column[scene] for column in columns.values()), strict=True)
        cells = [f"{score:.3f}, {ms:.2f} ms" for score, ms in zip(scores, times_ms, strict=True)]
        share = times_ms[0] / min(times_ms[1:])
        print(f"| {scene} | {' | '.join(cells)} | {share:.2f} |")
        if share >= 0.5 or (scene in scenes.SETTINGS and scores[0] < max(scores)):
            missed.append(scene)
    sys.exit(f"MISSED: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
