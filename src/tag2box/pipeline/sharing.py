"""Prediction under `torchrun`. The first process deals the images out, and alone reads the data and writes results."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice
from os import PathLike
from typing import Any

from torch import distributed

from tag2box.data.images import ImageLike, UnreadableImage
from tag2box.detections import Detections
from tag2box.detector import Detector
from tag2box.errors import Tag2BoxError
from tag2box.pipeline.team import Team, join_team

HAND = 64  # files for each process at a time
HAND_OF_FRAMES = 8  # which travel as pixels


class SharedDetector(Detector):
    """The leader's. The other processes `serve` it."""

    def __init__(self, own: Detector, team: Team) -> None:
        self.own, self.team, self.classes, self.thresholds = own, team, own.classes, own.thresholds
        # The others wait while the leader reads the data and copies images, which can take hours.
        self.group: Any = distributed.new_group(backend="gloo", timeout=timedelta(days=2))

    def predict(self, image: ImageLike, *, min_score: float | None = None, size: int | None = None) -> Detections:
        return self.own.predict(image, min_score=min_score, size=size)

    def predict_many(
        self, images: Iterable[ImageLike], *, min_score: float | None = None, size: int | None = None
    ) -> Iterator[Detections | UnreadableImage]:
        waiting, count = iter(images), self.team.size
        for first in waiting:
            each = HAND if isinstance(first, str | PathLike) else HAND_OF_FRAMES
            dealt = [first, *islice(waiting, each * count - 1)]
            shares = self._round(
                [(dealt[rank::count], {"min_score": min_score, "size": size}) for rank in range(count)]
            )
            assert shares
            for share in shares:
                if isinstance(share, Tag2BoxError):
                    raise share
            yield from (shares[index % count][index // count] for index in range(len(dealt)))

    def _round(self, hands: list[Any] | None) -> list[Any] | None:
        """Everyone does their hand, and the leader gets all results. A hand of None ends the work."""
        mine: list[Any] = [None]
        distributed.scatter_object_list(mine, hands, group=self.group)
        if mine[0] is None:
            return None
        images, options = mine[0]
        try:
            share: Any = list(self.own.predict_many(images, **options))
        except Tag2BoxError as error:
            share = error
        shares: list[Any] = [None] * self.team.size
        distributed.gather_object(share, shares if self.team.leads else None, group=self.group)
        return shares

    def serve(self) -> None:
        while self._round(None):
            pass

    def dismiss(self) -> None:
        self._round([None] * self.team.size)


@contextmanager
def sharing(load: Callable[[str], Detector], device: str | None) -> Iterator[Detector | None]:
    """The leader gets a detector that everyone works for. The others get None, once the leader's block has ended."""
    with join_team(device) as team:
        shared = SharedDetector(load(str(team.device)), team)
        if not team.leads:
            shared.serve()
            yield None
            return
        try:
            yield shared
        finally:
            shared.dismiss()
