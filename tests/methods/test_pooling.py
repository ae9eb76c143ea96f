import itertools

import torch

from tag2box.weak.pooling import bin_means, box_means, box_shares


def test_bin_means_equal_the_means_of_an_enlarged_map():
    torch.manual_seed(0)
    features, bins = torch.randn(2, 5, 7, 3), 2
    boxes = torch.tensor([[[0, 0, 7, 5], [1.5, 0.25, 3, 4.25]], [[-2, -1, 4, 2], [6, 4.5, 8.5, 5.5]]])
    enlarged = torch.nn.functional.pad(features, (0, 0, 2, 2, 2, 2)).repeat_interleave(4, 1).repeat_interleave(4, 2)
    found = bin_means(features, boxes, bins)
    for image, box, y, x in itertools.product(range(2), repeat=4):
        x1, y1, x2, y2 = (4 * (boxes[image, box] + 2)).int().tolist()
        part = enlarged[image, y1:y2, x1:x2].chunk(bins, 0)[y].chunk(bins, 1)[x]
        torch.testing.assert_close(found[image, box, y, x], part.mean((0, 1)), atol=1e-4, rtol=0)


def test_box_means_are_the_means_by_area():
    maps = torch.rand(2, 6, 9, 3)
    boxes = torch.tensor([[0, 0, 9, 6], [1.5, 2.25, 4, 5.5], [7, -2, 12, 3]]).expand(2, -1, -1)
    wanted = box_shares(boxes, 6, 9) @ maps.flatten(1, 2)
    torch.testing.assert_close(box_means(maps, boxes), wanted, atol=1e-5, rtol=1e-4)
