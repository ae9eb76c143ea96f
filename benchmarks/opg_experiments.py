"""The OPG paper's experiments, as tables (results.md) and plots.

    python benchmarks/opg_experiments.py VOC2007 --out DIR [--recipe opg-paper] [--set KEY=VALUE].. [--only NAME]..

Trains on the tags of --train, scores mAP on --test, and CorLoc on every Nth training image. The arms and the two-step
comparison use all images; the sweeps and ratios use every Nth throughout. A finished run is not repeated.
"""

import argparse
import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, stdev

HOW = "weak.refinement."
RATIOS = (1, 0.5, 0.33, 0.2, 0.1, 0.05, 0.01)


def plan(options):
    """Experiment -> row -> (changes, seeds, whether on the subset)."""
    from tag2box.pipeline.recipes import resolve

    settings = resolve(options.recipe, options.set)
    usual, seeds = settings.weak.refinement.min_active, range(options.seeds)
    oicr = {HOW + "sampling": "all"}

    def sweep(name, values):
        return {"OICR": (oicr, [0], True)} | {f"{name} {value}": ({HOW + name: value}, [0], True) for value in values}

    def ratio(value):
        second = {"positive_share": value / (1 + value), "min_active": usual, "regress": False}
        return {HOW + "branches": 0, "two_step": True} | {f"second_step.{key}": v for key, v in second.items()}

    return {
        "arms": {arm: ({HOW + "sampling": arm}, seeds, False) for arm in ("all", "ignore", "opg")},
        "steps": {
            "WSDDN": ({HOW + "branches": 0}, [0], False),
            "OICR": (oicr, [0], False),
            "OICR, then Fast R-CNN": (oicr | {"two_step": True}, [0], False),
            "OICR with OPG": ({}, [0], False),
        },
        "alpha": sweep("alpha", (8, 9, 10, 11, 12)),
        "beta": sweep("beta", (0.6, 0.7, 0.8, 0.9, 1.0)),
        "minimum": sweep("min_active", (usual // 2, usual, usual * 2)),
        "ratio": {f"ratio {value}": (ratio(value), [0], True) for value in RATIOS},
    }


def resolved(options, changes, subset):
    from tag2box.pipeline.recipes import resolve

    extra = [f"{key}={json.dumps(value)}" for key, value in changes.items()]
    return resolve(options.recipe, ["hold_out=0", *options.set, *(options.subset_set if subset else []), *extra])


def result_file(options, changes, seed, subset):
    """Named by the resolved settings, so that rows which mean the same share a run."""
    import hashlib

    what = [resolved(options, changes, subset).model_dump(), options.train, options.test, options.every * subset]
    return options.out / "runs" / f"{hashlib.sha256(json.dumps(what).encode()).hexdigest()[:12]}-{seed}.json"


@cache
def read(data, split, every):
    import tag2box

    dataset = tag2box.api.read(data, split=split)
    return replace(dataset, samples=dataset.samples[::every])


def measure(options, job):
    import torch
    from cached import open_cached

    from tag2box.evaluation.scores import score
    from tag2box.files import write_json
    from tag2box.pipeline.training import Job, train_run

    file, (changes, seed, subset) = job
    if options.jobs > 1:
        torch.set_num_threads(1)
    settings, folder = resolved(options, changes, subset), file.with_suffix("")
    every = options.every if subset else 1
    train, test = read(options.data, options.train, every), read(options.data, options.test, every)
    origin = {"data": options.data, "reading": {"split": options.train}}
    done = train_run(train, Job(folder, options.recipe, settings, "tags", seed, None, options.cache, True, origin))
    detector, detect = open_cached(folder, options.cache)
    result = {"curves": list(done.metrics["curves"].values())[-1], "seconds": done.metrics["seconds"]}
    for metric, data in {"corloc": read(options.data, options.train, options.every), "voc07": test}.items():
        result[metric] = score(data.samples, detect(data.samples), detector.classes, metric).to_json()
    write_json(file, result)
    shutil.rmtree(folder)


def spread(results, metric):
    values = [100 * result[metric]["mean"] for result in results]
    return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def reached(results):
    """Positives per negative among the active proposals, over the last tenth of training."""
    if "active" not in results[0]["curves"]:
        return ""
    active, positive = (mean(v for r in results for v in r["curves"][key][-10:]) for key in ("active", "positive"))
    return f"{positive / max(active - positive, 1e-9):.2f}"


def table(header, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])


def write_tables(results, out):
    parts = []
    for name, rows in results.items():
        lines = [[row, spread(runs, "voc07"), spread(runs, "corloc"), reached(runs)] for row, runs in rows.items()]
        parts += [f"## {name}", table(["", "mAP", "CorLoc", "positives per negative"], lines)]
    if arms := results.get("arms"):
        columns = [(arm, metric) for metric in ("voc07", "corloc") for arm in arms]
        lines = [
            [name, *(f"{mean(100 * (r[m]['per_class'][name] or 0) for r in arms[arm]):.1f}" for arm, m in columns)]
            for name in arms["opg"][0]["voc07"]["per_class"]
        ]
        parts += ["## arms, per class", table(["", *(f"{metric}, {arm}" for arm, metric in columns)], lines)]
    (out / "results.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    print("\n\n".join(parts))


def write_plots(results, out):
    from matplotlib.figure import Figure

    shown = [name for name in ("arms", "alpha", "beta") if name in results]
    figure = Figure(figsize=(4 * max(1, len(shown)), 3.2), layout="constrained")
    for place, name in enumerate(shown, 1):
        axes = figure.add_subplot(1, len(shown), place, xlabel="share of training", ylabel="active proposals")
        for row, runs in results[name].items():
            active = runs[0]["curves"]["active"]
            axes.plot([(step + 0.5) / len(active) for step in range(len(active))], active, label=row)
        axes.set_ylim(bottom=0)
        axes.legend(frameon=False)
    figure.savefig(out / "active-set.png", dpi=80)
    if "ratio" in results:
        figure = Figure(figsize=(4, 3.2), layout="constrained")
        axes = figure.add_subplot(xscale="log", xlabel="positives per negative, as asked", ylabel="mAP")
        axes.plot(RATIOS, [100 * runs[0]["voc07"]["mean"] for runs in results["ratio"].values()], "o-")
        figure.savefig(out / "ratio.png", dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipe", default="opg-frozen")
    parser.add_argument("--train", default="train")
    parser.add_argument("--test", default="val")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--subset-set", action="append", default=[], help="further settings for the subset's runs")
    parser.add_argument("--every", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, on one thread each")
    parser.add_argument("--only", action="append", help="arms, steps, alpha, beta, minimum or ratio")
    options = parser.parse_args()
    files, jobs = {}, {}
    for name, rows in plan(options).items():
        if not options.only or name in options.only:
            for row, (changes, seeds, subset) in rows.items():
                mine = {result_file(options, changes, seed, subset): (changes, seed, subset) for seed in seeds}
                files.setdefault(name, {})[row] = list(mine)
                jobs |= mine
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        list(pool.map(partial(measure, options), [job for job in jobs.items() if not job[0].exists()]))
    results = {
        name: {row: [json.loads(file.read_bytes()) for file in some] for row, some in rows.items()}
        for name, rows in files.items()
    }
    write_tables(results, options.out)
    write_plots(results, options.out)


if __name__ == "__main__":
    main()
