"""Seconds for a training step of `opg-paper` with real weights, and the share of it that is OPG's.

python benchmarks/paper_step.py PHOTO PHOTO [--scale 688]
"""

import argparse
import time
import timeit

import torch

from tag2box.backbones.vgg import load_vgg
from tag2box.compute import choose_device
from tag2box.data.images import load_image
from tag2box.pipeline.recipes import resolve
from tag2box.proposals.selective_search import selective_search
from tag2box.weak.head import choose_active, weak_loss
from tag2box.weak.networks import PaperNetwork, View


def opg_milliseconds(recipe, batch, proposals):
    """Choosing the active sets of all branches, which is all that OPG adds to a step."""
    how, overlap = resolve(recipe).weak.refinement, torch.rand(batch, proposals) ** 3
    valid, noise = overlap >= 0, torch.rand(batch, proposals)
    return how.branches * timeit.timeit(lambda: choose_active(overlap, valid, 0.6, noise, how), number=200) * 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs=2)
    parser.add_argument("--scale", type=int, default=688)
    options = parser.parse_args()
    settings, device = resolve("opg-paper"), choose_device(None)
    model = PaperNetwork(load_vgg(settings.backbone), 20, settings.weak.refinement).to(device)
    optimiser = torch.optim.SGD(model.parameters(), settings.weak.rate, momentum=0.9, fused=True)
    images, proposals = [load_image(p)[0] for p in options.photos], [selective_search(p) for p in options.photos]
    for _ in range(1 if device.type == "cpu" else 2):  # a GPU needs a step to warm up
        start = time.perf_counter()
        output = model(images, [View(options.scale, False)] * 2, proposals)
        terms = weak_loss(output, torch.eye(2, 20, device=device), 0.6, settings.weak.refinement)
        optimiser.zero_grad()
        sum(term for term in terms.values() if term.requires_grad).backward()
        optimiser.step()
        model.head.detect.weight.sum().item()  # waits for the device
        seconds = time.perf_counter() - start
    print(
        f"opg-paper: {seconds:.1f} s a step at short side {options.scale}, with {list(map(len, proposals))} proposals"
    )
    for recipe, shape in {"opg-paper": output.valid.shape, "opg-frozen": (8, 320), "default": (8, 160)}.items():
        print(f"{recipe}: OPG takes {opg_milliseconds(recipe, *shape):.2f} ms a step")


if __name__ == "__main__":
    main()
