"""The OPG paper's network: VGG16 at stride 8, RoI pooling, fc6 and fc7."""

from torch import Tensor, nn
from torchvision.ops import roi_pool

from tag2box.backbones.extractors import Backbone, BackboneSpec, read_weights
from tag2box.errors import Tag2BoxError

CONVOLUTIONS = (2, 2, 3, 3, 3)  # in each block
POOLED = 7
WIDTHS_AT = ("features.0", "features.5", "features.10", "features.17", "features.24", "pre_logits.fc2")


class DilatedVgg16(Backbone):
    """Without pool4, and with conv5 dilated by 2. As in OICR, the first two blocks are not trained."""

    strides = (8,)

    def __init__(self, spec: BackboneSpec) -> None:
        super().__init__(spec)
        *widths, self.hidden = spec.arguments["channels"]
        layers: list[nn.Module] = []
        inputs = 3
        for block, (count, width) in enumerate(zip(CONVOLUTIONS, widths, strict=True)):
            dilation = 2 if block == 4 else 1
            for _ in range(count):
                convolution = nn.Conv2d(inputs, width, 3, padding=dilation, dilation=dilation)
                layers += [convolution.requires_grad_(block >= 2), nn.ReLU(inplace=True)]
                inputs = width
            layers.append(nn.MaxPool2d(2) if block < 3 else nn.Identity())  # which keeps the usual layer numbers
        self.features, self.channels = nn.Sequential(*layers), (inputs,)
        self.fc6, self.fc7 = nn.Linear(inputs * POOLED**2, self.hidden), nn.Linear(self.hidden, self.hidden)
        self.after = nn.Sequential(nn.ReLU(), nn.Dropout(0.5))

    def forward(self, images: Tensor) -> list[Tensor]:
        return [self.features(self.normalise(images))]

    def describe_boxes(self, image: Tensor, boxes: Tensor) -> Tensor:
        """(H, W, 3) uint8, and (P, 4) in its pixels -> (P, hidden)."""
        pooled = roi_pool(self(image[None])[0].float(), [boxes], POOLED, 1 / self.strides[0])
        return self.after(self.fc7(self.after(self.fc6(pooled.flatten(1)))))


def load_vgg(name: str) -> DilatedVgg16:
    """From a timm VGG16, in which fc6 and fc7 are convolutions."""
    weights = read_weights(name)
    try:
        network = DilatedVgg16(
            BackboneSpec("vgg16", arguments={"channels": [len(weights[f"{k}.bias"]) for k in WIDTHS_AT]})
        )
        names = {
            key: key.replace("fc6", "pre_logits.fc1").replace("fc7", "pre_logits.fc2") for key in network.state_dict()
        }
        network.load_state_dict(
            {key: weights[names[key]].view_as(value) for key, value in network.state_dict().items()}
        )
    except (KeyError, RuntimeError) as error:
        raise Tag2BoxError(f"{name} is not a VGG16, which this recipe needs. Use timm/vgg16.tv_in1k.") from error
    return network
