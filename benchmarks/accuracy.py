"""Train through the command line, and record the time, the peak memory and the accuracy.

    python benchmarks/accuracy.py train VOC2007 --out RUN --cache DIR --split trainval --labels tags [train's options]
    python benchmarks/accuracy.py score VOC2007 RUN.. --cache DIR --split test [--metric corloc] [--size PX] [--every N]

An empty --cache gives a cold run. `score` gives the figures of `tag2box eval`, but takes a frozen backbone's features
from the cache, so that several models cost one pass over the images. It also scores the boxes that `predict` draws.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path


def train(arguments):
    start = time.monotonic()
    done = subprocess.run([sys.executable, "-m", "tag2box", "train", *arguments, "--json"], stdout=subprocess.PIPE)
    done.check_returncode()
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    minutes = round((time.monotonic() - start) / 60, 1)
    print(json.dumps({"minutes": minutes, "peak GB": round(peak / 1e9, 1), **json.loads(done.stdout)["seconds"]}))


def score(arguments):
    from cached import open_cached

    import tag2box
    from tag2box.evaluation import scores
    from tag2box.report.accuracy import box_accuracy
    from tag2box.report.gallery import Seen

    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--split", required=True)
    parser.add_argument("--metric", default="voc07")
    parser.add_argument("--size", type=int)
    parser.add_argument("--every", type=int, default=1, help="score only every Nth image")
    options = parser.parse_args(arguments)
    samples = tag2box.api.read(options.data, split=options.split).samples[:: options.every]
    for model in options.models:
        if model.is_dir() and not options.size:
            detector, detect = open_cached(model, options.cache)
            found = detect(samples)
        else:
            detector = tag2box.load(model)
            found = list(detector.predict_many([s.path for s in samples], min_score=0, size=options.size))
        result = scores.score(samples, found, detector.classes, options.metric)
        per_class = {name: value and round(100 * value, 1) for name, value in result.per_class.items()}
        line = {"model": model.name, "images": len(samples), options.metric: round(100 * result.mean, 1)}
        kinds = box_accuracy(
            [Seen(*pair, trained_on=False) for pair in zip(samples, found, strict=True)],
            result,
            dict(zip(detector.classes, detector.thresholds, strict=True)),
        ).mistakes
        print(
            json.dumps(line | drawn(samples, found, detector) | {"per_class": per_class, "mistakes": kinds}), flush=True
        )


def drawn(samples, found, detector):
    """Precision and recall at IoU 0.5 of the boxes that pass the model's own thresholds."""
    from tag2box.evaluation.matching import IGNORED, TRUE_POSITIVE, gather_guesses, gather_truths, match

    passed = [one[one.confidence >= detector.thresholds[one.class_id]] for one in found]
    truths = gather_truths(samples, detector.classes)
    outcome = match(truths, gather_guesses(samples, passed, detector.classes)).outcome
    hits, counted, wanted = (outcome == TRUE_POSITIVE).sum(), (outcome != IGNORED).sum(), truths.required.sum()
    return {"drawn precision": round(100 * hits / max(1, counted)), "drawn recall": round(100 * hits / wanted)}


if __name__ == "__main__":
    {"train": train, "score": score}[sys.argv[1]](sys.argv[2:])
