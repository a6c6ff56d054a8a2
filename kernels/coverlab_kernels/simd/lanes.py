"""A Numba type for a vector of numbers, so that kernels read as scalar mathematics.

Operators work lane by lane and comparisons give masks. Where operands differ in size, a scalar is spread over the lanes
and a shorter vector is repeated, so one number a replicate combines with a block of its rows.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from coverlab_kernels.simd.types import In, Lanes, Operand

REAL, BITS, MASK = types.float64, types.uint64, types.boolean


class Vector(types.Type):
    """What `Lanes` is to Numba: `count` numbers of one scalar type, in the processor's registers.

    Its methods write all the instructions that depend on where the numbers are. A GPU has a subclass.
    """

    label = "x"

    def __init__(self, scalar: Any, count: int) -> None:
        self.scalar, self.count = scalar, count
        super().__init__(f"{scalar}{self.label}{count}")

    def but(self, scalar: Any = None, count: int = 0) -> Self:
        return type(self)(scalar or self.scalar, count or self.count)

    def positions(self, builder: Any) -> Any:
        """Each number's place in the vector."""
        return ir.VectorType(ir.IntType(64), self.count)(list(range(self.count)))

    def repeated(self, builder: Any, shorter: Any) -> Any:
        if shorter.type.count == self.count:
            return shorter
        return _shuffle(builder, shorter, shorter, [k % shorter.type.count for k in range(self.count)])

    def part(self, builder: Any, longer: Any, start: int) -> Any:
        return _shuffle(builder, longer, longer, range(start, start + self.count))

    def joined(self, builder: Any, first: Any, second: Any) -> Any:
        return _shuffle(builder, first, second, range(self.count))

    def any(self, builder: Any, mask: Any) -> Any:
        word = ir.IntType(self.count)
        return builder.icmp_unsigned("!=", builder.bitcast(mask, word), word(0))

    def store_number(self, builder: Any, number: Any, pointer: Any) -> None:
        builder.store(number, pointer)

    def libm(self, builder: Any, name: str, *args: Any) -> Any:
        """The C library's sin, cos or fmod of each number."""
        return builder.frem(*args) if name == "fmod" else _llvm(name)(builder, self, *args)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.scalar).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _shuffle(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    """The elements at these places in the two vectors, laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(order))(list(order)))


def widen(context: Any, builder: Any, value: Any, source: Any, to: Vector) -> Any:
    """A scalar or a shorter vector, repeated to fill the type `to`."""
    if not isinstance(source, Vector):
        one = context.get_value_type(to.but(count=1))(ir.Undefined)
        value = builder.insert_element(one, context.cast(builder, value, source, to.scalar), ir.IntType(32)(0))
    return to.repeated(builder, value)


def _common(args: Sequence[Any]) -> Vector | None:
    """The longest of the arguments' vector types, or None if there is none or their scalars differ."""
    vectors = [a for a in args if isinstance(a, Vector)]
    if not vectors or any(v.scalar != vectors[0].scalar for v in vectors):
        return None
    return max(vectors, key=lambda v: v.count)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code that widens the operands to their common type, and then emits one instruction."""

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        common = _common(sig.args)
        assert common is not None
        wide = [widen(context, builder, v, t, common) for v, t in zip(args, sig.args, strict=True)]
        return emit(builder, common, *wide)

    return lower


def _operator(ops: Sequence[Any], emit: Callable[..., Any], gives: Any = None, unary: bool = False) -> None:
    """Give Python's operators a meaning on vectors. The result has the operands' scalar type, or `gives`."""

    def generic(self: Any, args: Any, kws: Any) -> Any:
        common = _common(args)
        if common is None:
            return None
        return signature(common.but(gives), *args)

    forms = [(Vector,)] if unary else [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]
    for op in ops:
        infer_global(op)(type("VectorOperator", (AbstractTemplate,), {"generic": generic}))
        for form in forms:
            lower_builtin(op, *form)(_lowering(emit))


def _instruction(on_reals: str, on_bits: str) -> Callable[..., Any]:
    return lambda builder, kind, *args: getattr(builder, on_reals if kind.scalar == REAL else on_bits)(*args)


def _comparison(symbol: str) -> Callable[..., Any]:
    on_reals = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
    compare = _instruction(on_reals, "icmp_unsigned")
    return lambda builder, kind, x, y: compare(builder, kind, symbol, x, y)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, kind: Vector, *args: Any) -> Any:
        vector = args[0].type
        function = ir.FunctionType(vector, [vector] * len(args))
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function, f"llvm.{name}.v{vector.count}f64"), args
        )

    return emit


def _remainder(builder: Any, kind: Vector, x: Any, y: Any) -> Any:
    """On reals it is C's fmod, with the dividend's sign."""
    return kind.libm(builder, "fmod", x, y) if kind.scalar == REAL else builder.urem(x, y)


_operator((operator.add, operator.iadd), _instruction("fadd", "add"))
_operator((operator.sub, operator.isub), _instruction("fsub", "sub"))
_operator((operator.mul, operator.imul), _instruction("fmul", "mul"))
_operator((operator.truediv, operator.itruediv), _instruction("fdiv", "udiv"))
_operator((operator.mod,), _remainder)
_operator((operator.and_, operator.iand), _instruction("", "and_"))
_operator((operator.or_, operator.ior), _instruction("", "or_"))
_operator((operator.xor, operator.ixor), _instruction("", "xor"))
_operator((operator.lshift,), _instruction("", "shl"))
_operator((operator.rshift,), _instruction("", "lshr"))
_operator((operator.neg,), _instruction("fneg", "neg"), unary=True)
_operator((operator.invert,), lambda builder, kind, x: builder.not_(x), unary=True)
_operator((abs,), _llvm("fabs"), unary=True)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _operator((getattr(operator, _name),), _comparison(_symbol), gives=MASK)


def _unary(emit: Callable[..., Any], gives: Any = REAL) -> Any:
    return intrinsic(lambda typing, x: (x.but(gives)(x), _lowering(emit)))


def _conversion(instruction: str, element: Any) -> Callable[..., Any]:
    return lambda builder, kind, x: getattr(builder, instruction)(x, ir.VectorType(element, x.type.count))


def _choice(symbol: str) -> Any:
    lower = _lowering(lambda builder, kind, x, y: builder.select(_comparison(symbol)(builder, kind, x, y), x, y))
    return intrinsic(lambda typing, x, y: (signature(_common((x, y)), x, y), lower))


def _fma(typing: Any, x: Any, y: Any, z: Any) -> Any:
    return signature(_common((x, y, z)), x, y, z), _lowering(_llvm("fma"))


def _polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        total, *rest = (widen(context, builder, each, REAL, x) for each in cgutils.unpack_tuple(builder, args[1]))
        for coefficient in rest:
            total = _llvm("fma")(builder, x, total, args[0], coefficient)
        return total

    return x(x, coefficients), lower


def _where(typing: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    values = _common((then, otherwise)) or mask.but(REAL)
    result = values.but(count=max(values.count, mask.count))

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        kinds = (result.but(MASK), result, result)
        return builder.select(*(widen(context, builder, *each) for each in zip(args, sig.args, kinds, strict=True)))

    return result(mask, then, otherwise), lower


def _like(typing: Any, model: Any, value: Any) -> Any:
    result = getattr(model, "dtype", model)
    return result(model, value), lambda context, builder, sig, args: widen(context, builder, args[1], value, result)


def _any_lane(typing: Any, mask: Any) -> Any:
    return types.boolean(mask), lambda context, builder, sig, args: mask.any(builder, args[0])


def _opaque(typing: Any, word: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        real = ir.DoubleType()
        fence = builder.module.declare_intrinsic("llvm.arithmetic.fence", [real])
        return builder.bitcast(builder.call(fence, [builder.bitcast(args[0], real)]), args[0].type)

    return BITS(BITS), lower


Unary = Callable[[Lanes], Lanes]

sqrt: Unary = _unary(_llvm("sqrt"))
floor: Unary = _unary(_llvm("floor"))
libm_sin: Unary = _unary(lambda builder, kind, x: kind.libm(builder, "sin", x))
"""The C library's, called for one lane at a time."""
libm_cos: Unary = _unary(lambda builder, kind, x: kind.libm(builder, "cos", x))
as_bits: Unary = _unary(_conversion("bitcast", ir.IntType(64)), BITS)
"""The 64 bits of a real, as an unsigned word."""
as_real: Unary = _unary(_conversion("bitcast", ir.DoubleType()))
"""The real that has these bits."""
to_integer: Unary = _unary(_conversion("fptosi", ir.IntType(64)), BITS)
"""Rounded towards 0."""
to_real: Unary = _unary(_conversion("sitofp", ir.DoubleType()))
smaller: Callable[[Operand, Operand], Lanes] = _choice("<")
"""One instruction. If either argument is NaN it returns the second, and so does `larger`."""
larger: Callable[[Operand, Operand], Lanes] = _choice(">")
fma: Callable[[Operand, Operand, Operand], Lanes] = intrinsic(_fma)
"""fma(x, y, z) = x * y + z, rounded once."""
polynomial: Callable[[Lanes, tuple[float, ...]], Lanes] = intrinsic(_polynomial)
"""By Horner's rule, highest power first. LLVM would leave a loop over the coefficients rolled."""
where: Callable[[Lanes, Operand, Operand], Lanes] = intrinsic(_where)
"""where(mask, then, otherwise), lane by lane."""
like: Callable[[Lanes | In, Operand], Lanes] = intrinsic(_like)
"""like(model, value) spreads the value to the type of the model, or of its elements if it is an array."""
any_lane: Callable[[Lanes], bool] = intrinsic(_any_lane)
opaque: Callable[[int], int] = intrinsic(_opaque)
"""A word that LLVM does not take for a constant."""
