import pytest
import torch
from torch import nn

from tag2box.compute import make_fast, multiplies_bytes
from tag2box.kernels import Avx2Linear, Int8Linear, quantise_linears, softmax_

CPU = torch.device("cpu")
on_x86 = pytest.mark.skipif(not multiplies_bytes(CPU), reason="needs AVX2")


@pytest.mark.parametrize("shift", [-300, 0, 300])
def test_softmax_agrees_with_pytorch_at_any_offset(shift):
    logits = (4 * torch.randn(3, 5, 77, generator=torch.Generator().manual_seed(0)) + shift).bfloat16()
    logits[0, 0, 1] = -torch.inf
    wanted = logits.float().softmax(-1)
    torch.testing.assert_close(softmax_(logits).float(), wanted, rtol=0.01, atol=1e-6)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    ("layer", "dtype"), [(Int8Linear, torch.bfloat16), pytest.param(Avx2Linear, torch.float32, marks=on_x86)]
)
def test_an_8_bit_layer_follows_the_float_one_for_tokens_of_any_size(layer, dtype, bias):
    torch.manual_seed(0)
    linear = nn.Linear(256, 200, bias=bias).requires_grad_(False)
    tokens = (torch.randn(2, 4, 256) * torch.tensor([0, 0.01, 1, 500])[:, None]).to(dtype).transpose(0, 1)
    found, wanted = layer(linear)(tokens).float(), linear(tokens.float())
    assert ((found - wanted).norm(dim=2) <= 0.02 * wanted.norm(dim=2)).all()


@on_x86
def test_the_largest_products_do_not_overflow():
    linear = nn.Linear(256, 200, bias=False).requires_grad_(False)
    linear.weight.fill_(1)
    torch.testing.assert_close(Avx2Linear(linear)(torch.ones(8, 256)), torch.full((8, 200), 256.0))


@on_x86
def test_an_x86_processor_gets_8_bit_layers():
    network = nn.Sequential(nn.Linear(192, 192))
    make_fast(network, CPU)
    assert isinstance(network[0], Int8Linear | Avx2Linear)


def test_only_wide_layers_are_quantised():
    network = nn.Sequential(nn.Sequential(nn.Linear(192, 384)), nn.Linear(384, 16))
    quantise_linears(network, Int8Linear)
    assert [type(network[0][0]), type(network[1])] == [Int8Linear, nn.Linear]
