"""The size at which a network sees an image."""

import math
from dataclasses import dataclass

from tag2box.data.images import Size
from tag2box.errors import Tag2BoxError

LONGEST_SIDE = 2048  # attention's cost grows with the fourth power of this


@dataclass(frozen=True)
class Sizing:
    """Images keep their aspect ratio, up to the rounding of each side to a whole number of cells."""

    side: int  # the image gets the area of a square with this side
    multiple: int

    def fit(self, size: Size, long_side: int | None = None) -> Size:
        if long_side is not None and not self.multiple <= long_side <= LONGEST_SIDE:
            raise Tag2BoxError(f"--size must be between {self.multiple} and {LONGEST_SIDE} px, not {long_side}.")
        natural = min(self.side / math.sqrt(size[0] * size[1]), LONGEST_SIDE / max(size))
        scale = natural if long_side is None else long_side / max(size)
        width, height = (max(1, round(side * scale / self.multiple)) * self.multiple for side in size)
        return width, height
