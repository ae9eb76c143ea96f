"""Time exported models against YOLO26n in ONNX Runtime, at 480x640, interleaved in one run.

    python benchmarks/onnx_speed.py student.onnx student-int8.onnx --peer yolo26n.onnx --photo photo.jpg

Speed needs no weights, so the peer is built from its yaml, in an environment of its own that has Ultralytics:

    YOLO_OFFLINE=true YOLO_AUTOINSTALL=false python -c \\
        "from ultralytics import YOLO; YOLO('yolo26n.yaml').export(format='onnx', imgsz=(480, 640))"

"Network" is one call of the runtime. Ours includes normalising the pixels, and the peer's does not. The peer
has its yaml's 80 classes. "File to boxes" adds reading and resizing the photo, thresholds and suppression, by the same
code for both. The untrained peer finds nothing to suppress, which is in its favour.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime

from tag2box.boxes import rescale
from tag2box.data.images import Size, load_image
from tag2box.deploy.runtime import INPUT, OnnxDetector, open_session
from tag2box.sizing import Sizing
from tag2box.suppression import suppress

SIZE = (640, 480)
PEER_THRESHOLD, PEER_NMS_IOU, PEER_CANDIDATES = 0.25, 0.7, 6300
WARM_UP_ROUNDS, CALLS_PER_TURN = 2, 5

Job = Callable[[], object]


class FixedSizing(Sizing):
    """Whatever the photo's shape, every network gets the same number of pixels."""

    def fit(self, size: Size, long_side: int | None = None) -> Size:
        return SIZE


def own_jobs(path: Path, photo: Path, threads: int) -> tuple[Job, Job]:
    detector = OnnxDetector(path, "cpu")
    detector.session = open_session(path.read_bytes(), "cpu", threads)
    detector.card = replace(detector.card, sizing=FixedSizing(0, 0))
    feed = {INPUT: np.array(load_image(photo, lambda _: SIZE)[0])[None]}
    return lambda: detector.session.run(None, feed), lambda: detector.predict(photo)


def peer_jobs(path: Path, photo: Path, threads: int) -> tuple[Job, Job]:
    session = open_session(path.read_bytes(), "cpu", threads)

    def prepare() -> tuple[dict[str, np.ndarray], Size]:
        image, original = load_image(photo, lambda _: SIZE)
        planes = np.ascontiguousarray(np.array(image).transpose(2, 0, 1))
        return {session.get_inputs()[0].name: planes[None] * np.float32(1 / 255)}, original

    def detect() -> object:
        feed, original = prepare()
        rows = session.run(None, feed)[0][0].T  # centre, size, and a score for each class
        rows = rows[rows[:, 4:].max(1) >= PEER_THRESHOLD]
        boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
        floors = np.full(rows.shape[1] - 4, PEER_THRESHOLD)
        return suppress(rescale(boxes, SIZE, original), rows[:, 4:], floors, PEER_NMS_IOU, vote=False)

    feed, _ = prepare()
    if session.get_outputs()[0].shape[-1] != PEER_CANDIDATES:
        raise SystemExit(f"{path} is not YOLO26n's default export at 480x640. Make it as this script's help says.")
    return lambda: session.run(None, feed), detect


def race(jobs: list[Job], rounds: int, clock: Callable[[], float]) -> np.ndarray:
    """Each job's median in milliseconds. They take turns, so that a change in the machine's load meets them all."""
    times = np.empty((WARM_UP_ROUNDS + rounds, len(jobs), CALLS_PER_TURN))
    for turn, job, call in np.ndindex(times.shape):
        start = clock()
        jobs[job]()
        times[turn, job, call] = clock() - start
    return 1000 * np.median(times[WARM_UP_ROUNDS:], (0, 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--peer", type=Path, required=True)
    parser.add_argument("--photo", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with --threads 1")
    given = parser.parse_args()

    pairs = [peer_jobs(given.peer, given.photo, given.threads)]
    pairs += [own_jobs(path, given.photo, given.threads) for path in given.models]
    clock, kind = (time.process_time, "CPU") if given.cpu_time else (time.perf_counter, "wall")
    times = race([job for pair in pairs for job in pair], given.rounds, clock).reshape(-1, 2)
    print(f"ONNX Runtime {onnxruntime.__version__}, threads: {given.threads}, {kind} time\n")
    print("| Model | MB | Network, ms | Speed-up | File to boxes, ms | Speed-up |\n|---|---|---|---|---|---|")
    for path, row in zip([given.peer, *given.models], times, strict=True):
        cells = [f"{own:.1f} | {peer / own:.2f}x" for own, peer in zip(row, times[0], strict=True)]
        print(f"| {path.name} | {path.stat().st_size / 1e6:.1f} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
