"""A back end for the kernels that sum records, while those are on the card. A warp takes a span."""

from collections.abc import Sequence

import numpy as np

from coverlab_kernels.gpu.card import Card, Launch, Sliding, Twin
from coverlab_kernels.runtime.step import Bound, Step
from coverlab_kernels.runtime.tape import WIDTH
from coverlab_kernels.simd.types import In, Plain
from coverlab_kernels.statistics.tally import SPAN

_IN_A_SPAN = {"span": 1, "tile": SPAN // WIDTH, "replicate": SPAN}
"""The sizes in kernels' signatures that go along the replicates."""


class BySpans:
    """For an eager tape. The records must be whole spans, and every other array is taken from the processor."""

    def __init__(self, card: Card, records: Twin, spans: int) -> None:
        self._card, self._records, self._spans = card, records, spans

    def bind(self, steps: Sequence[Step]) -> Bound:
        raise TypeError("sums are taken on an eager tape")

    def run(self, step: Step) -> None:
        of_one_span, sliding, results = dict(step.arguments), [], []
        for parameter in step.signature.parameters:
            array = step.arguments[parameter.name]
            for axis, size in enumerate(parameter.sizes):
                if isinstance(array, np.ndarray) and (length := _IN_A_SPAN.get(size.text)):
                    assert array.shape[axis] == self._spans * length
                    of_one_span[parameter.name] = array[(*[slice(None)] * axis, slice(length))]
                    if size.text == "span":
                        twin = Twin(self._card, array)
                        twin.send(array)
                        results += [] if parameter.role in (In, Plain) else [twin]
                    else:
                        twin = self._records
                        assert np.may_share_memory(array, twin.array)
                    sliding.append(Sliding(twin, length * array.strides[axis]))
        launch = Launch(self._card, [Step(step.signature, of_one_span)], sliding, self._spans, self._card.free_bytes)
        launch.play(self._spans)
        for twin in results:
            twin.fetch(twin.array)
