"""Time reading and summarising data sets, each in a fresh process, and print their counts.

python benchmarks/reading.py VOC2007 aquarium
python benchmarks/reading.py VOC2007 --copies 5
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

READ = """
import json, pathlib, sys
from tag2box.data.read import read_dataset
from tag2box.data.summary import summarise
print(json.dumps(summarise(read_dataset(pathlib.Path(sys.argv[1]), split=sys.argv[2])).to_json()))
"""


def measure(data: Path, split: str) -> str:
    before, start = os.times(), time.perf_counter()
    process = subprocess.run([sys.executable, "-c", READ, data, split], stdout=subprocess.PIPE, check=True)
    wall, after = time.perf_counter() - start, os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    summary = json.loads(process.stdout)
    boxes = summary["boxes_per_class"]
    counts = f"{summary['images']:,} images, {len(boxes)} classes, {sum(boxes.values()):,} boxes"
    return f"{summary['format']}, {counts}, {len(summary['skipped'])} skipped; {cpu:.1f} s CPU, {wall:.1f} s wall"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", type=Path, help="folders or annotation files")
    parser.add_argument("--split", default="all")
    parser.add_argument("--copies", type=int, default=1, help="read this many links to each folder as one data set")
    options = parser.parse_args()
    for data in options.data:
        with tempfile.TemporaryDirectory() as scratch:
            for copy in range(options.copies if options.copies > 1 else 0):
                Path(scratch, f"copy{copy}").symlink_to(data.resolve(), target_is_directory=True)
            print(f"{data.name}: {measure(Path(scratch) if options.copies > 1 else data, options.split)}")


if __name__ == "__main__":
    main()
