import pytest
import torch

from tag2box.weak.class_maps import FEW_CLASSES, PEAK_CELLS, image_logits


@pytest.mark.parametrize(("classes", "taught"), [(1, PEAK_CELLS), (FEW_CLASSES, PEAK_CELLS), (FEW_CLASSES + 1, 100)])
def test_among_few_classes_a_tag_teaches_only_the_peaks(classes, taught):
    logits = torch.randn(1, 100, classes + 1, generator=torch.Generator().manual_seed(0), requires_grad=True)
    image_logits(logits, 1)[0, 0].backward()
    assert logits.grad[0, :, 0].count_nonzero() == taught


def test_training_starts_on_all_cells_so_that_an_object_below_the_peaks_is_taught():
    logits = torch.randn(1, 100, 2, generator=torch.Generator().manual_seed(0), requires_grad=True)
    image_logits(logits, 1, progress=0)[0, 0].backward()
    assert (logits.grad[0, :, 0] > 0).all()


def test_a_sample_of_the_cells_has_the_peaks_of_the_whole():
    logits = torch.zeros(1, 768, 2)
    logits[0, :PEAK_CELLS, 0] = 5
    assert image_logits(logits[:, ::3], 1 / 3).item() == image_logits(logits, 1).item() == 5
