"""WSDDN, OICR and OPG, each against a loop over one image's real proposals."""

import math
from statistics import mean

import numpy as np
import pytest
import torch
from by_hand import overlap, softmax

from tag2box.boxes import LabelledBoxes
from tag2box.weak import oicr, opg, wsddn
from tag2box.weak.head import Refinement, WeakHead, weak_loss
from tag2box.weak.pseudo import weighed

COUNTS = (24, 9, 2, 15)  # real proposals; the rest of each row is padding
TAGS = {
    1: [[1], [0], [1], [-1]],
    3: [[1, -1, 1], [0, 0, 0], [1, 1, 1], [0, 1, -1]],  # the third image has more tags than proposals
}
cases = pytest.mark.parametrize(("classes", "seed"), [(c, seed) for c in TAGS for seed in range(4)])


def scene(classes, seed):
    torch.manual_seed(seed)
    corners = 20 * torch.rand(4, 24, 2)
    boxes = torch.cat([corners, corners + 10 + 15 * torch.rand(4, 24, 2)], 2)
    return boxes, torch.arange(24) < torch.tensor(COUNTS)[:, None], torch.tensor(TAGS[classes])


def slow_wsddn(class_logits, detection_logits):
    over_proposals = [softmax(column) for column in zip(*detection_logits, strict=True)]
    return [
        [softmax(row)[c] * column[p] for c, column in enumerate(over_proposals)] for p, row in enumerate(class_logits)
    ]


def slow_image_loss(scores, tags):
    """Averaged over the classes, of which an unknown one costs nothing."""
    totals = [min(max(sum(column), 1e-6), 1 - 1e-6) for column in zip(*scores, strict=True)]
    return mean(
        {1: -math.log(total), 0: -math.log(1 - total), -1: 0}[tag] for total, tag in zip(totals, tags, strict=True)
    )


def slow_mine(scores, boxes, tags):
    free, found = list(range(len(boxes))), []
    for c, tag in enumerate(tags):
        if tag == 1 and free:
            best = max((scores[p][c], p) for p in free)[1]
            free.remove(best)
            found.append((boxes[best], c, scores[best][c]))
    return found


def slow_labels(boxes, truths, background):
    """Class, weight and IoU of each proposal."""
    rows = []
    for box in boxes:
        if not truths:
            rows.append((background, 1.0, 0.0))
            continue
        best, c, score = max(((overlap(box, other), c, score) for other, c, score in truths), key=lambda row: row[0])
        rows.append((c if best >= 0.5 else background, score, best))
    return rows


def slow_count(proposals, theta, minimum):
    return min(math.ceil(max(proposals / (1 + math.exp(10 * (1.36 * theta - 0.8))), minimum)), proposals)


def slow_active(overlaps, count, noise):
    ranked = sorted(range(len(overlaps)), key=lambda p: -overlaps[p])
    chosen = [p for p in ranked if overlaps[p] >= 0.5][: int(0.25 * count)]
    chosen += [p for p in ranked if 0.1 <= overlaps[p] < 0.5][: int(0.75 * count)]
    drawn = sorted(range(len(overlaps)), key=lambda p: -noise[p])
    chosen += [p for p in drawn if overlaps[p] < 0.1][: count - len(chosen)]
    chosen += [p for p in drawn if p not in chosen][: count - len(chosen)]
    return sorted(chosen)


def slow_branch_loss(logits, labels, active):
    return mean(-labels[p][1] * math.log(softmax(logits[p])[labels[p][0]]) for p in active) if active else 0


@cases
def test_wsddn_scores_and_loss(classes, seed):
    _, valid, tags = scene(classes, seed)
    over_classes, over_proposals = torch.randn(4, 24, max(classes, 2)), 3 * torch.randn(4, 24, classes)
    scores = wsddn.proposal_scores(over_classes, over_proposals, valid)
    losses = []
    for image, count in enumerate(COUNTS):
        wanted = slow_wsddn(over_classes[image, :count].tolist(), over_proposals[image, :count].tolist())
        torch.testing.assert_close(scores[image, :count], torch.tensor(wanted))
        losses.append(slow_image_loss(wanted, tags[image].tolist()))
    assert not scores[~valid].any()
    assert wsddn.image_loss(scores, tags).item() == pytest.approx(mean(losses), rel=1e-4)


def test_wsddn_stays_finite_when_certain_and_wrong_in_bfloat16():
    logits = torch.tensor([[[200.0, -200.0]]], dtype=torch.bfloat16, requires_grad=True)
    scores = wsddn.proposal_scores(logits, logits, torch.ones(1, 1, dtype=torch.bool))
    loss = wsddn.image_loss(scores, torch.tensor([[0, 1]]))
    loss.backward()
    assert loss.item() == pytest.approx(-math.log(1e-6), rel=0.01)
    assert logits.grad.isfinite().all()


def test_an_image_without_proposals_has_no_scores_and_spoils_no_gradient():
    boxes, valid, tags = scene(3, 0)
    valid[0] = False
    head = WeakHead(8, 3, Refinement())
    output = head(torch.randn(4, 24, 8), boxes, valid)
    sum(weak_loss(output, tags, 0.5, head.refinement).values()).backward()
    assert not output.wsddn[0].any()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


def test_one_class_can_be_told_from_background():
    boxes, valid, tags = scene(1, 0)
    head = WeakHead(8, 1, Refinement(branches=0))
    scores = head(torch.randn(4, 24, 8), boxes, valid).wsddn
    wsddn.image_loss(scores, tags).backward()
    assert scores.sum(1).max() < 0.9
    assert head.classify.weight.grad.abs().sum() > 0


@cases
def test_oicr_mining_labels_and_branch_loss(classes, seed):
    boxes, valid, tags = scene(classes, seed)
    scores, logits = torch.rand(4, 24, classes), torch.randn(4, 24, classes + 1)
    scores[0, 3] = 1  # the top proposal of every class
    scores[~valid] = 2
    active = valid & (torch.rand(4, 24) < 0.6)
    truth = oicr.mine(scores, boxes, valid, tags)
    labels, losses = oicr.label(boxes, truth, classes), []
    for image, count in enumerate(COUNTS):
        own = boxes[image, :count].tolist()
        wanted = slow_mine(scores[image].tolist(), own, tags[image].tolist())
        found = [part[image][truth.valid[image]].tolist() for part in (truth.boxes, truth.classes, truth.scores)]
        assert list(zip(*found, strict=True)) == wanted
        rows = slow_labels(own, wanted, classes)
        found = torch.stack([labels.classes, labels.weights, labels.overlap], 2)[image, :count]
        torch.testing.assert_close(found, torch.tensor(rows))
        losses.append(slow_branch_loss(logits[image].tolist(), rows, active[image].nonzero()[:, 0].tolist()))
    assert oicr.branch_loss(logits, labels, active).item() == pytest.approx(mean(losses), rel=1e-4)


def test_an_iou_of_exactly_one_half_is_foreground():
    boxes = torch.tensor([[[0.0, 0, 10, 10], [0, 0, 10, 5], [0, 0, 10, 4.9]]])
    truth = oicr.mine(torch.tensor([[[0.9], [0.1], [0.1]]]), boxes, torch.ones(1, 3).bool(), torch.ones(1, 1))
    assert oicr.label(boxes, truth, 1).classes.tolist() == [[0, 0, 1]]


@pytest.mark.parametrize(("theta", "share"), [(0, 1), (0.4, 0.93), (0.5, 0.77), (0.6, 0.46), (0.7, 0.18), (0.8, 0.05)])
def test_the_share_kept_over_training(theta, share):
    assert opg.kept_share(theta) == pytest.approx(share, abs=0.005)


@pytest.mark.parametrize("minimum", [1, 128, 512])
def test_the_dynamic_constraint(minimum):
    totals = [0, 1, 100, 300, 2000]
    valid = torch.arange(2000) < torch.tensor(totals)[:, None]
    for theta in [step / 20 for step in range(21)]:
        wanted = [slow_count(total, theta, minimum) for total in totals]
        assert opg.active_count(valid, opg.kept_share(theta), minimum).tolist() == wanted


def test_the_partition_at_its_borders():
    overlaps, valid = torch.tensor([[0.5, 0.499, 0.1, 0.099, 0, 0.9]]), torch.arange(6)[None] < 5
    assert [part[0].nonzero()[:, 0].tolist() for part in opg.partition(overlaps, valid)] == [[0], [1, 2], [3, 4]]


@pytest.mark.parametrize("power", [0.3, 1, 5])  # from no risk proposals to mostly those
def test_the_active_set(power):
    _, valid, _ = scene(3, 0)
    for most in range(1, 25):
        overlaps, noise, counts = torch.rand(4, 24) ** power, torch.rand(4, 24), valid.sum(1).clamp(max=most)
        active = opg.active_set(overlaps, valid, counts, noise)
        for image, total in enumerate(COUNTS):
            wanted = slow_active(overlaps[image, :total].tolist(), int(counts[image]), noise[image].tolist())
            assert active[image].nonzero()[:, 0].tolist() == wanted


@pytest.mark.parametrize(
    ("present", "count", "wanted"),
    [
        ((50, 200, 50), 40, [10, 30, 0]),
        ((2, 8, 90), 40, [2, 8, 30]),
        ((50, 0, 3), 40, [37, 0, 3]),  # the risk set runs out
        ((50, 10, 0), 60, [50, 10, 0]),  # the warm-up uses every proposal
    ],
)
def test_the_shares_of_the_active_set(present, count, wanted):
    overlaps = torch.tensor([0.7, 0.3, 0.05]).repeat_interleave(torch.tensor(present))[None]
    active = opg.active_set(overlaps, overlaps > 0, torch.tensor([count]))[0]
    assert [int(part.sum()) for part in active.split(present)] == wanted


def test_the_risk_set_is_drawn_evenly():
    torch.manual_seed(0)
    overlaps = torch.linspace(0, 0.09, 10).expand(2000, -1)
    shares = opg.active_set(overlaps, overlaps >= 0, torch.full((2000,), 3)).float().mean(0)
    assert (shares - 0.3).abs().max() < 0.05


@cases
@pytest.mark.parametrize("sampling", ["opg", "all", "ignore"])
def test_each_branch_is_taught_by_the_one_before(classes, seed, sampling):
    boxes, valid, tags = scene(classes, seed)
    how, noise = Refinement(sampling=sampling, min_active=4), torch.rand(3, 4, 24)
    output = WeakHead(8, classes, how)(40 * torch.randn(4, 24, 8), boxes, valid)
    terms, losses = weak_loss(output, tags, 0.6, how, noise=noise), torch.zeros(3, 4)
    for image, count in enumerate(COUNTS):
        own, scores = boxes[image, :count].tolist(), output.wsddn[image].tolist()
        for branch in range(3):
            logits = output.logits[branch][image].tolist()
            labels = slow_labels(own, slow_mine(scores, own, tags[image].tolist()), classes)
            overlaps = [row[2] for row in labels]
            active = {
                "opg": slow_active(overlaps, slow_count(count, 0.6, 4), noise[branch, image].tolist()),
                "all": range(count),
                "ignore": [p for p in range(count) if overlaps[p] >= 0.1],
            }[sampling]
            losses[branch, image] = slow_branch_loss(logits, labels, active)
            scores = [softmax(row) for row in logits]
    torch.testing.assert_close(torch.stack([terms[f"branch {n}"] for n in (1, 2, 3)]), losses.mean(1))


def test_teachers_get_no_gradient_and_detections_average_the_branches():
    boxes, valid, tags = scene(3, 0)
    head = WeakHead(8, 3, Refinement())
    output = head(40 * torch.randn(4, 24, 8), boxes, valid)
    weak_loss(output, tags, 0, head.refinement)["branch 2"].backward()
    taught = {name for name, parameter in head.named_parameters() if parameter.grad is not None}
    assert taught == {"branches.1.weight", "branches.1.bias"}
    wanted = sum(logits.softmax(2) for logits in output.logits)[..., :3] / 3
    torch.testing.assert_close(output.detections()[1], wanted * valid[..., None])


def test_drawn_boxes_teach_every_branch_in_their_images_only():
    boxes, valid, tags = scene(3, 0)
    how = Refinement(teacher="masks", sampling="all")
    output = WeakHead(8, 3, how)(40 * torch.randn(4, 24, 8), boxes, valid)
    drawn = oicr.PseudoTruth(boxes[:, :2], torch.tensor([[0, 2]] * 4), torch.ones(4, 2), torch.ones(4, 2, dtype=bool))

    def second(certain):
        return weak_loss(output, tags, 0, how, drawn, certain=certain)["branch 2"]

    wanted = oicr.branch_loss(output.logits[1], oicr.label(boxes, drawn, 3), valid)
    torch.testing.assert_close(second(torch.ones(4, dtype=bool)), wanted)
    torch.testing.assert_close(second(torch.zeros(4, dtype=bool)), second(None))
    assert not second(None).isclose(wanted)


def test_a_guess_is_weighed_by_the_trust_in_its_nearest_proposal():
    guessed = LabelledBoxes.from_rows([[0, 0, 0.5, 0.5, 1, 0.8], [0.5, 0.5, 1, 1, 0, 1]])
    proposals, trust = np.array([[0.5, 0.5, 0.98, 1], [0, 0, 0.5, 0.5]]), np.array([[0.1, 0.9], [1, 0.5]])
    assert weighed(guessed, proposals, trust).weights == pytest.approx([0.4, 0.1])
