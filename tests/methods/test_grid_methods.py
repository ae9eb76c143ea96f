"""YOLO's decoding, responsibility and losses, against a loop over every predictor."""

import math
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest
import torch
from by_hand import centred, overlap, sigmoid, softmax

from tag2box.grid.head import Coding, GridHead
from tag2box.grid.loss import Terms, grid_loss
from tag2box.grid.targets import Assignment, Truths, assign

ROWS, COLUMNS, STRIDE, CLASSES, IMAGES = 3, 5, 32, 3, 3
AREA = ROWS * COLUMNS * STRIDE**2
ANCHORS = [(30.0, 50.0), (90.0, 60.0)]
PREDICTORS = list(product(range(ROWS), range(COLUMNS), range(len(ANCHORS))))
# Image, box and class. The second image is empty, and the last centre lies on the corner of four cells.
BOXES = [
    (0, [5.0, 8, 37, 60], 0),
    (0, [60.0, 20, 155, 85], 2),
    (2, [20.0, 2, 120, 70], 1),
    (2, [112.0, 40, 144, 88], 1),
]

V1_TERMS = Terms("v1", 5, "squared", 1, 0.5, spare_iou=1, classes="squared", warm_up_images=0)
VERSIONS = {
    "v1": (Coding(sizes="roots", classes_per_cell=True), Assignment("prediction"), V1_TERMS),
    "v2": (Coding(), Assignment(), Terms()),
    "blend": (Coding(classes="sigmoid"), Assignment(), Terms(box_weight=5)),
}
versions = pytest.mark.parametrize("version", VERSIONS)


def truths(rows=BOXES):
    images, boxes, classes = ([row[column] for row in rows] for column in range(3))
    return Truths(
        torch.tensor(images).long(),
        torch.tensor(boxes).view(-1, 4),
        torch.tensor(classes).long(),
        torch.ones(len(rows)),
    )


def network(coding, seed=0):
    """The head's output, and what its two linear layers gave as (B, rows, columns, channels)."""
    torch.manual_seed(seed)
    head = GridHead(8, CLASSES, torch.tensor(ANCHORS), STRIDE, coding)
    torch.nn.init.normal_(head.locate.weight, std=0.03 if coding.sizes == "roots" else 0.15)
    head.locate.bias.data[4::5] = 0
    linear = []
    for layer in (head.locate, head.classify):
        layer.register_forward_hook(lambda _, __, result: linear.append(result.permute(0, 2, 3, 1).tolist()))
    return head(torch.randn(IMAGES, 8, ROWS, COLUMNS)), linear


def slow_predictor(version, linear, image, row, column, anchor):
    """The five numbers, the box, and the class probabilities."""
    numbers = tx, ty, tw, th, _ = linear[0][image][row][column][5 * anchor : 5 * anchor + 5]
    logits = linear[1][image][row][column]
    if version == "v1":
        width, height = 448 * tw**2, 448 * th**2
    else:
        width, height = ANCHORS[anchor][0] * math.exp(tw), ANCHORS[anchor][1] * math.exp(th)
        logits = logits[CLASSES * anchor : CLASSES * (anchor + 1)]
    box = centred((sigmoid(tx) + column) * STRIDE, (sigmoid(ty) + row) * STRIDE, width, height)
    return numbers, box, [sigmoid(logit) for logit in logits] if version == "blend" else softmax(logits)


def slow_responsible(version, linear, image, box):
    row, column = int((box[1] + box[3]) / 2 // STRIDE), int((box[0] + box[2]) / 2 // STRIDE)
    if version == "v1":
        fits = [overlap(slow_predictor(version, linear, image, row, column, a)[1], box) for a in range(len(ANCHORS))]
    else:
        fits = [overlap(centred(0, 0, *anchor), centred(0, 0, box[2] - box[0], box[3] - box[1])) for anchor in ANCHORS]
    return image, row, column, fits.index(max(fits))


def slow_box_loss(version, numbers, box, row, column, anchor):
    tx, ty, tw, th, _ = numbers
    x, y, width, height = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, box[2] - box[0], box[3] - box[1]
    position = (sigmoid(tx) - (x / STRIDE - column)) ** 2 + (sigmoid(ty) - (y / STRIDE - row)) ** 2
    if version == "v1":
        return 5 * (position + (tw - math.sqrt(width / 448)) ** 2 + (th - math.sqrt(height / 448)) ** 2)
    size = (tw - math.log(width / ANCHORS[anchor][0])) ** 2 + (th - math.log(height / ANCHORS[anchor][1])) ** 2
    return (5 if version == "blend" else 1) * (2 - width * height / AREA) * (position + size)


def slow_class_loss(version, probabilities, label):
    if version == "v1":
        return sum((p - (c == label)) ** 2 for c, p in enumerate(probabilities))
    if version == "v2":
        return -math.log(probabilities[label])
    return -sum(math.log(p if c == label else 1 - p) for c, p in enumerate(probabilities))


def slow_loss(version, linear, rows, seen):
    owners = {slow_responsible(version, linear, image, box): (box, label) for image, box, label in rows}
    total = Counter(box=0, confidence=0, **{"class": 0})
    for image, place in product(range(IMAGES), PREDICTORS):
        numbers, predicted, probabilities = slow_predictor(version, linear, image, *place)
        tx, ty, tw, th, confidence = numbers
        if (image, *place) in owners:
            box, label = owners[(image, *place)]
            total["box"] += slow_box_loss(version, numbers, box, *place)
            total["confidence"] += (1 if version == "v1" else 5) * (sigmoid(confidence) - overlap(predicted, box)) ** 2
            total["class"] += slow_class_loss(version, probabilities, label)
        elif version == "v1":
            total["confidence"] += 0.5 * sigmoid(confidence) ** 2
        else:
            if not any(overlap(predicted, box) > 0.6 for other, box, _ in rows if other == image):
                total["confidence"] += sigmoid(confidence) ** 2
            if seen < 12_800:
                total["warm-up"] += 0.01 * ((sigmoid(tx) - 0.5) ** 2 + (sigmoid(ty) - 0.5) ** 2 + tw**2 + th**2)
    return {name: value / IMAGES for name, value in total.items()}


def fast_loss(version, output, truth, seen=0):
    _, assignment, terms = VERSIONS[version]
    return grid_loss(output, truth, assign(output, truth, assignment), terms, AREA, seen)


@versions
def test_decoding(version):
    output, linear = network(VERSIONS[version][0])
    slow = [slow_predictor(version, linear, image, *place) for image, place in product(range(IMAGES), PREDICTORS)]
    scores = [[sigmoid(numbers[4]) * p for p in probabilities] for numbers, _, probabilities in slow]
    torch.testing.assert_close(output.boxes.flatten(0, 1), torch.tensor([box for _, box, _ in slow]), atol=1e-3, rtol=0)
    torch.testing.assert_close(output.scores().flatten(0, 1), torch.tensor(scores))


@pytest.mark.parametrize(("version", "seed"), list(product(["v1", "v2"], range(5))))
def test_the_responsible_predictor(version, seed):
    output, linear = network(VERSIONS[version][0], seed)
    matches = assign(output, truths(), VERSIONS[version][1])
    found = {
        int(t): (int(i), *PREDICTORS[k])
        for t, i, k in zip(matches.truth, matches.image, matches.predictor, strict=True)
    }
    assert len(matches.truth) == len(BOXES)
    assert found == {t: slow_responsible(version, linear, image, box) for t, (image, box, _) in enumerate(BOXES)}


def test_the_two_rules_part_when_an_anchor_predicts_badly():
    output, _ = network(Coding())
    boxes = output.boxes.clone()
    boxes[0, PREDICTORS.index((1, 0, 1))] = torch.tensor(BOXES[0][1])
    chosen = [
        assign(replace(output, boxes=boxes), truths(BOXES[:1]), Assignment(rule)) for rule in ("anchor", "prediction")
    ]
    assert [PREDICTORS[matches.predictor.item()] for matches in chosen] == [(1, 0, 0), (1, 0, 1)]


def test_a_predictor_that_two_boxes_claim_serves_the_closer():
    output, _ = network(Coding())
    rows = [(0, centred(48, 48, 22, 30), 0), (0, centred(48, 48, 30, 50), 1)]
    predicted = output.boxes[0, PREDICTORS.index((1, 1, 0))].tolist()
    closer = max(range(2), key=lambda t: overlap(predicted, rows[t][1]))
    assert assign(output, truths(rows), Assignment()).truth.tolist() == [closer]


def test_a_wider_region_makes_the_cells_around_the_centre_positive():
    output, _ = network(Coding(reach=0.5))
    matches = assign(output, truths([(0, centred(80, 48, 120, 60), 0)]), Assignment(region=0.3, cells=10))
    assert sorted(PREDICTORS[k] for k in matches.predictor) == [(1, 1, 1), (1, 2, 1), (1, 3, 1)]


@versions
@pytest.mark.parametrize("seen", [12_799, 12_800])
@pytest.mark.parametrize(("rows", "seed"), [(BOXES, 0), (BOXES, 1), (BOXES, 2), ([], 0)])
def test_the_losses(version, seen, rows, seed):
    output, linear = network(VERSIONS[version][0], seed)
    losses = fast_loss(version, output, truths(rows), seen)
    sum(losses.values()).backward()
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(
        slow_loss(version, linear, rows, seen), rel=1e-4
    )


def test_v2_spares_a_good_box_that_is_not_responsible_and_v1_does_not():
    for version, spared in (("v2", True), ("v1", False)):
        output, _ = network(VERSIONS[version][0])
        boxes, confidence = output.boxes.detach().clone(), output.confidence.detach().requires_grad_()
        boxes[0, -1] = torch.tensor(BOXES[0][1])
        fast_loss(version, replace(output, boxes=boxes, confidence=confidence), truths())["confidence"].backward()
        assert (confidence.grad[0, -1] == 0) == spared


@versions
def test_classes_learn_on_positives_only_and_the_iou_target_is_a_constant(version):
    output, _ = network(VERSIONS[version][0])
    matches, losses = assign(output, truths(), VERSIONS[version][1]), fast_loss(version, output, truths())
    assert torch.autograd.grad(losses["confidence"], output.boxes, allow_unused=True, retain_graph=True) == (None,)
    (gradient,) = torch.autograd.grad(sum(losses.values()), output.classes)
    assert gradient.any(2).nonzero().tolist() == sorted(torch.stack([matches.image, matches.predictor], 1).tolist())


def test_a_box_of_weight_zero_teaches_nothing():
    output, _ = network(Coding())
    losses = fast_loss("v2", output, replace(truths(), weights=torch.zeros(len(BOXES))))
    assert losses["box"] == losses["class"] == 0
    assert losses["confidence"] < fast_loss("v2", output, truths([]))["confidence"]


def test_a_box_that_collapsed_is_still_pulled_back():
    head = GridHead(1, CLASSES, torch.tensor(ANCHORS), STRIDE, Coding())
    head.locate.bias.data.view(2, 5)[:, 2:4] = -14
    loss = fast_loss("v2", head(torch.zeros(1, 1, ROWS, COLUMNS)), truths(BOXES[:1]))["box"]
    loss.backward()
    assert (head.locate.bias.grad[2:4] < 0).all()


@pytest.mark.parametrize("sizes", ["anchors", "roots"])
def test_the_warm_up_is_at_rest_on_the_anchors(sizes):
    output = GridHead(1, CLASSES, torch.tensor(ANCHORS), STRIDE, Coding(sizes))(torch.zeros(1, 1, ROWS, COLUMNS))
    torch.testing.assert_close(output.boxes[0, :2, 2:] - output.boxes[0, :2, :2], torch.tensor(ANCHORS))
    assert fast_loss("v2", output, truths([]))["warm-up"] < 1e-10
