"""Darknet-19, the backbone of YOLOv2."""

from torch import Tensor, nn

# Output channels of each stage's convolutions. A stage alternates 3x3 and 1x1, and a max-pool parts two stages.
STAGES = ((32,), (64,), (128, 64, 128), (256, 128, 256), (512, 256, 512, 256, 512), (1024, 512, 1024, 512, 1024))


def darknet_conv(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    """A convolution padded SAME, with batch norm and leaky ReLU."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.LeakyReLU(0.1, inplace=True),
    )


class Darknet19(nn.Module):
    """Its five pools are VALID, so outputs are 32 px apart and the first sits 16 px in."""

    channels = (256, 512, 1024)

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList()
        inputs = 3
        for stage in STAGES:
            layers: list[nn.Module] = [nn.MaxPool2d(2)] if self.stages else []
            for position, outputs in enumerate(stage):
                layers.append(darknet_conv(inputs, outputs, 1 if position % 2 else 3))
                inputs = outputs
            self.stages.append(nn.Sequential(*layers))

    def forward(self, images: Tensor) -> list[Tensor]:
        """(B, 3, H, W) -> the maps at strides 8, 16 and 32."""
        maps = [images]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-3:]
