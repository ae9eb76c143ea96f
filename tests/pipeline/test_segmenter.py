import torch
from transformers import Sam2Model

from tag2box.proposals.image_encoder import ImageEncoder


def test_the_encoder_gives_the_embeddings_of_transformers_own(sam):
    torch.manual_seed(0)
    model = Sam2Model.from_pretrained(sam).eval().requires_grad_(False)
    for weight in model.parameters():  # the position codes start at zero
        weight.normal_(std=0.3)
    model.backbone_feature_sizes = [[24, 24], [12, 12], [6, 6]]
    pixels = torch.randn(1, 3, 96, 96)
    wanted = model.get_image_embeddings(pixels)
    torch.testing.assert_close(ImageEncoder(model, 96)(pixels), wanted, rtol=1e-4, atol=1e-4)
