import numpy as np
import pytest
import torch

from tag2box import Tag2BoxError
from tag2box.data.tagged import Photo, TaggedPhotos
from tag2box.evaluation.thresholds import USUAL, fit_thresholds, recall_thresholds
from tag2box.pipeline.holding import find_groups, hold_out
from tag2box.pipeline.optimisers import Muon
from tag2box.pipeline.recipes import RECIPES, resolve
from tag2box.pipeline.sampling import balanced_sample, plan_batches
from tag2box.pipeline.settings import Schedule


def tagged(counts, digest=str):
    """`counts` images of each class, and then of none."""
    tags = np.repeat(np.eye(len(counts), len(counts) - 1, dtype=np.int8), counts, axis=0)
    photos = tuple(Photo(str(i), None, (4, 3) if i % 2 else (3, 4), digest(i)) for i in range(len(tags)))
    return TaggedPhotos(tuple("abcd"[: tags.shape[1]]), photos, tags)


def test_a_rare_class_is_not_drowned():
    data = tagged([1000, 10, 9000])
    seen = data.tags[plan_batches(data, Schedule(epochs=4), np.random.default_rng(0)).ravel()]
    assert seen[:, 1].sum() > 3 * seen[:, 0].sum() / 100
    assert (seen.sum(1) == 0).mean() == pytest.approx(1 / 3, abs=0.03)


def test_a_small_set_gets_more_passes_in_whole_batches():
    schedule = Schedule(epochs=6, batch=8)
    assert schedule.count_steps(10_000) == 7500
    assert schedule.count_steps(100) * 8 / 100 > 40
    assert plan_batches(tagged([1, 1]), Schedule(epochs=1, steps=5), np.random.default_rng(0)).shape == (5, 16)


def test_the_hold_out_has_every_class_and_keeps_copies_together():
    data = tagged([200, 20, 2, 60], digest=lambda i: str(i // 2))
    keep, rng = np.arange(len(data)) < 100, np.random.default_rng(0)
    held = hold_out(data, 0.1, rng, keep, find_groups(data.photos, rng.integers(0, 255, (len(data), 16, 16, 3))))
    assert data.tags[held].sum(0).tolist() == [20, 2, 0]
    assert np.array_equal(held[::2], held[1::2])
    assert not held[keep].any()


@pytest.mark.parametrize("scene_contrast", [40, 6])
def test_a_burst_is_one_group_also_where_all_photos_look_alike(scene_contrast):
    rng, shape = np.random.default_rng(0), (16, 16, 3)
    scenes = rng.normal(128, 40, shape) + rng.normal(0, scene_contrast, (100, *shape))
    frames = scenes.repeat(3, 0) + rng.normal(0, 1, (300, *shape)) + rng.normal(0, 9, (300, 1, 1, 1))
    groups = find_groups(tagged([150, 150]).photos, frames.clip(0, 255).astype(np.uint8))
    assert groups.tolist() == np.arange(100).repeat(3).tolist()


def test_a_sample_keeps_rare_classes_and_boxed_images():
    kinds = tagged([1000, 10, 9000]).kinds()
    chosen = balanced_sample(kinds, 110, np.random.default_rng(0), keep=np.arange(len(kinds)) < 4)
    assert chosen[:4].tolist() == [0, 1, 2, 3]
    assert kinds[chosen].sum(0) == pytest.approx([52, 10, 48], abs=2)


def test_a_target_recall_holds_on_new_images():
    rng = np.random.default_rng(0)
    best, tags, usual = rng.uniform(0.01, 1, (39, 500)), np.ones((39, 500), np.int8), np.full(500, 0.3)
    thresholds, proven = recall_thresholds(best, tags, 0.9, usual)
    assert proven.all()
    assert (rng.uniform(0.01, 1, (200, 500)) >= thresholds).mean() == pytest.approx(0.9, abs=0.01)
    thresholds, proven = recall_thresholds(best, tags, 0.99, usual)
    assert (best >= thresholds).all()
    assert not proven.any()


def test_thresholds_part_present_from_absent_and_fall_back_without_evidence():
    tags = np.zeros((200, 3), np.int8)
    tags[:100, :2] = 1
    best = np.where(tags == 1, [0.2, 0.9, 0], [0.06, 0.45, 0])
    low, high, _ = fit_thresholds(best, tags)
    assert 0.06 < low <= 0.2
    assert 0.45 < high <= 0.9
    assert fit_thresholds(np.zeros((0, 2)), np.zeros((0, 2))).tolist() == [USUAL, USUAL]


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_change_reaches_every_recipe(recipe):
    assert resolve(recipe, ["grid.epochs=3", "grid.coding.classes=sigmoid"]).grid.coding.classes == "sigmoid"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("grid.epoch=3", "grid.epoch: there is no such setting.*epochs"),
        ("grid.terms.boxes=3", "no such setting.*box_weight"),
        ("grid.epochs=many", "grid.epochs=many.*number"),
        ("grid.epochs=-1", "greater than 0"),
        ("grid.assignment.cells=0", "cells"),
        ("weak.refinement.branches=-1", "branches"),
        ("epochs", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_named(change, message):
    with pytest.raises(Tag2BoxError, match=message):
        resolve("default", [change])


def test_an_unknown_recipe_lists_the_known():
    with pytest.raises(Tag2BoxError, match="default, quick"):
        resolve("fast")


def test_muon_takes_the_steps_of_pytorchs_own():
    torch.manual_seed(0)
    theirs = torch.nn.Parameter(torch.randn(48, 36))
    ours, start = torch.nn.Parameter(theirs.detach().clone().view(48, 4, 3, 3)), theirs.detach().clone()
    optimisers = (
        Muon([{"params": [ours], "lr": 0.1, "weight_decay": 0.05}]),
        torch.optim.Muon([theirs], 0.1, 0.05, 0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        theirs.grad = torch.randn(48, 36)
        ours.grad = theirs.grad.clone().view_as(ours)
        for optimiser in optimisers:
            optimiser.step()
    assert (ours.view_as(theirs) - theirs).norm() < 0.05 * (theirs - start).norm()
