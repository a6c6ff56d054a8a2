"""Shorter text for variables, calls and loops than Numba writes. LLVM would only spend time taking the rest away."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils, ir, lowering, typed_passes
from numba.core.compiler_machinery import register_pass
from numba.core.datamodel.models import PrimitiveModel


class _Lower(lowering.Lower):
    def _find_singly_assigned_variable(self) -> None:
        """Those that need no place on the stack. To Numba's, add the ones that only the first block sets."""
        super()._find_singly_assigned_variable()
        counts = Counter(each.target.name for block in self.blocks.values() for each in block.find_insts(ir.Assign))
        first = (each.target.name for each in self.blocks[min(self.blocks)].find_insts(ir.Assign))
        self._singly_assigned_vars |= {name for name in first if counts[name] == 1}


@register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(typed_passes.NativeLowering):
    _name = "coverlab_lowering"
    lowering_class = _Lower


class WholeArrays:
    """The data models by which arguments are passed. Numba's take an array apart at every call."""

    def __init__(self, models: Any) -> None:
        self._models = models

    def lookup(self, kind: Any) -> Any:
        model = self._models.lookup(kind)
        return PrimitiveModel(self._models, kind, model.get_value_type()) if isinstance(kind, types.Array) else model


def range_iterator(builder: Any, args: Sequence[Any]) -> Any:
    """Numba's, without its branches: the next value, stop, step, and number left. A step of 0 leaves none."""
    start, stop, step = cgutils.unpack_tuple(builder, args[0], 3)
    zero, one = step.type(0), step.type(1)
    is_still = builder.icmp_signed("==", step, zero)
    sign = builder.select(builder.icmp_signed("<", step, zero), step.type(-1), one)
    rounded_up = builder.add(builder.sub(stop, start), builder.sub(step, sign))
    count = builder.select(is_still, zero, builder.sdiv(rounded_up, builder.select(is_still, one, step)))
    value, left = (cgutils.alloca_once_value(builder, first) for first in (start, count))
    return cgutils.make_anonymous_struct(builder, (value, stop, step, left))
