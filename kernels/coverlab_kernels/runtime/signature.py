"""Reads a kernel's annotations, and checks a call against them. `simd.types` describes the notation."""

import ast
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from types import CodeType, NoneType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

import numpy as np

from coverlab_kernels.runtime.buffers import Tile
from coverlab_kernels.simd.types import In, InOut, Out, Plain, PlainOut, Scratch, Steps

Kernel = Callable[..., object] | str
"""A `@kernel`, or source text that defines one named `step`."""
Shape = tuple[int, ...]

MOST_POSITIONAL = 3
_WITH_LANES = (In, Out, InOut, Scratch)
_ARRAYS = (*_WITH_LANES, Plain, PlainOut)
_ACCEPTED: dict[type, tuple[type, ...]] = {
    float: (float, int, np.floating, np.integer),
    int: (int, np.integer),
    bool: (bool, np.bool_),
    Steps: (tuple,),
}


class SignatureError(TypeError):
    """A mistake in the code that records a tape, or in a kernel's annotations."""


class Size(NamedTuple):
    text: str
    formula: CodeType | None
    """None for a bare name."""
    at_least: bool


class Parameter(NamedTuple):
    name: str
    role: type
    """One of the array types, `Steps`, int, float or bool."""
    optional: bool = False
    sizes: tuple[Size, ...] = ()
    dtype: type = np.float64
    choices: tuple[str, ...] = ()

    @property
    def shape(self) -> str:
        return f"[{', '.join(size.text for size in self.sizes)}]"


class _Array(NamedTuple):
    """All that the checks ask of an array."""

    has_lanes: bool
    dtype: np.dtype
    shape: Shape
    contiguous: bool


@dataclass(frozen=True, eq=False)
class Signature:
    kernel: Kernel
    module: str
    """Without its packages. It is "generated" for source text."""
    name: str
    parameters: tuple[Parameter, ...]
    constants: dict[str, Any]
    unrolled: tuple[str, ...]
    """The sizes that it may be compiled for."""

    @cached_property
    def given(self) -> Mapping[str, Parameter]:
        """Those that a caller gives: all but the scratch."""
        return {parameter.name: parameter for parameter in self.parameters if parameter.role is not Scratch}

    @cached_property
    def not_arrays(self) -> Sequence[Parameter]:
        """The numbers and the tapes."""
        return [parameter for parameter in self.parameters if parameter.role not in _ARRAYS]

    @cached_property
    def _blank(self) -> dict[str, Any]:
        return dict.fromkeys(parameter.name for parameter in self.parameters)

    def error(self, message: str) -> SignatureError:
        return SignatureError(f"{self.module}.{self.name}: {message}")

    def by_name(self, positional: Sequence[object], named: dict[str, object]) -> dict[str, Any]:
        """A call's arguments by name and in order, with None in place of the scratch."""
        arguments = self._name_the_first(positional, named) if positional else named
        if arguments.keys() != self.given.keys():
            wrong = [f"there is no '{name}' to give" for name in arguments if name not in self.given]
            wrong += [f"'{name}' is missing" for name in self.given if name not in arguments]
            raise self.error(f"{' and '.join(wrong)}. It takes {', '.join(self.given)}")
        return self._blank | arguments

    def _name_the_first(self, positional: Sequence[object], named: dict[str, object]) -> dict[str, object]:
        most = min(MOST_POSITIONAL, len(self.given))
        if len(positional) > most:
            raise self.error(f"at most {most} arguments go by position, and {len(positional)} were given")
        first = dict(zip(self.given, positional, strict=False))
        for name in named:
            if name in first:
                raise self.error(f"'{name}' was given both by position and by name")
        return first | named

    def check(self, arguments: Mapping[str, object], width: int) -> Sequence[tuple[Parameter, Shape]]:
        """Refuse arguments that do not fit. Returns the scratch arrays that the call needs."""
        return _check(self, tuple([_describe(arguments[name]) for name in self.given]), width)

    def number(self, parameter: Parameter, value: Any) -> int | float:
        """A number or a choice, as the kernel receives it."""
        if not parameter.choices:
            return parameter.role(value)
        if value not in parameter.choices:
            raise self.error(f"'{parameter.name}' must be one of {', '.join(parameter.choices)}, and is {value!r}")
        return parameter.choices.index(value)


@cache
def signature_of(kernel: Kernel) -> Signature:
    if isinstance(kernel, str):
        function, module = inspect.unwrap(defined_by(kernel)), "generated"
    else:
        function, module = inspect.unwrap(kernel), kernel.__module__.rpartition(".")[-1]
    parameters = []
    for name in function.__code__.co_varnames[: function.__code__.co_argcount]:
        parameter = _parameter(name, function.__annotations__.get(name))
        if parameter is None:
            raise SignatureError(f"{module}.{function.__name__}: '{name}' needs a type, and a shape if it is an array")
        parameters.append(parameter)
    unrolled = getattr(function, "unrolled", ())
    return Signature(kernel, module, function.__name__, tuple(parameters), function.__globals__, unrolled)


@cache
def defined_by(source: str) -> Callable[..., object]:
    scope: dict[str, Any] = {"__name__": __name__}
    exec(source, scope)
    return scope["step"]


def _parameter(name: str, annotation: Any) -> Parameter | None:
    optional = get_origin(annotation) is Union and get_args(annotation)[1:] == (NoneType,)
    if optional:
        annotation = get_args(annotation)[0]
    if annotation in _ACCEPTED:
        return Parameter(name, annotation)
    if get_origin(annotation) is not Annotated:
        return None
    role, *details = get_args(annotation)
    if role is int:
        return Parameter(name, int, choices=details[0])
    dtype = details.pop() if isinstance(details[-1], type) else np.float64
    sizes = tuple(size for detail in details for size in _sizes(detail))
    return Parameter(name, role, optional, sizes, dtype) if role in _ARRAYS and sizes else None


@cache
def _sizes(detail: str | int | tuple[str, ...]) -> list[Size]:
    text = str(len(detail) if isinstance(detail, tuple) else detail)
    # A unary plus stands in for ">=", so that Python can find the commas between sizes.
    parts = ast.parse(f"[{text.replace('>=', '+')}]", mode="eval").body
    assert isinstance(parts, ast.List)
    sizes = []
    for part in parts.elts:
        formula = ast.unparse(part)
        code = None if formula.isidentifier() else compile(formula, "<size>", "eval")
        at_least = formula.startswith("+")
        sizes.append(Size(f">= {formula[1:]}" if at_least else formula, code, at_least))
    return sizes


def _describe(value: object) -> tuple[bool, np.dtype, Shape, bool] | type:
    """An `_Array` as a bare tuple, which is quicker to make; of anything else, the type."""
    if isinstance(value, Tile):
        return True, value.dtype, value.shape, value.strides[-1] == 8 or value.shape[-1] == 1 or value.size == 0
    if isinstance(value, np.ndarray):
        return False, value.dtype, value.shape, value.flags.c_contiguous
    return type(value)


@lru_cache(maxsize=4096)
def _check(signature: Signature, described: tuple[Any, ...], width: int) -> Sequence[tuple[Parameter, Shape]]:
    """Scenarios record the same calls again and again, so the verdict is kept."""
    shapes: dict[str, Shape] = {}
    for parameter, found in zip(signature.given.values(), described, strict=True):
        if found is NoneType and parameter.optional:
            continue
        if parameter.role in _ARRAYS and isinstance(found, tuple):
            array = _Array(*found)
            fault = _fault_in_array(parameter, array, width)
            shapes[parameter.name] = array.shape[: len(parameter.sizes)]
        else:
            fault = _fault_in_type(parameter, np.ndarray if isinstance(found, tuple) else found)
        if fault:
            raise signature.error(f"'{parameter.name}' {fault}")
    named = _agreed_sizes(signature, shapes)
    scratch = (parameter for parameter in signature.parameters if parameter.role is Scratch)
    return [(each, tuple(_value(signature, size, named) for size in each.sizes)) for each in scratch]


def _fault_in_type(parameter: Parameter, found: type) -> str | None:
    accepted = (str,) if parameter.choices else _ACCEPTED.get(parameter.role, ())
    if issubclass(found, accepted):
        return None
    if parameter.role in _ARRAYS:
        wanted = f"an array {parameter.shape}"
    elif parameter.choices:
        wanted = f"one of {', '.join(parameter.choices)}"
    else:
        wanted = "a tape" if parameter.role is Steps else f"of type {parameter.role.__name__}"
    return f"must be {wanted}, and is of type {found.__name__}"


def _fault_in_array(parameter: Parameter, array: _Array, width: int) -> str | None:
    if parameter.role in _WITH_LANES and not array.has_lanes:
        return "must be a tile, and is a plain array"
    if parameter.role not in _WITH_LANES and array.has_lanes:
        return "must be a plain array, and is a tile"
    shape = array.shape[:-1] if array.has_lanes else array.shape
    if len(shape) != len(parameter.sizes):
        return f"must be {parameter.shape}, and is {list(shape)}"
    if array.has_lanes and array.shape[-1] != width:
        return f"has a width of {array.shape[-1]} lanes, and the tape has {width}"
    if array.dtype != parameter.dtype:
        return f"must hold {np.dtype(parameter.dtype)}, and holds {array.dtype}"
    if not array.contiguous:
        return "must have its lanes side by side in memory" if array.has_lanes else "must be C-contiguous"
    return None


def _each_size(signature: Signature, shapes: Mapping[str, Shape]) -> Iterator[tuple[Parameter, Size, int]]:
    for name, shape in shapes.items():
        parameter = signature.given[name]
        for size, length in zip(parameter.sizes, shape, strict=True):
            yield parameter, size, length


def _agreed_sizes(signature: Signature, shapes: Mapping[str, Shape]) -> dict[str, int]:
    """Each name takes its value from the first array that has it, and every size must then agree."""
    named: dict[str, int] = {}
    sources: dict[str, str] = {}
    for parameter, size, length in _each_size(signature, shapes):
        if size.formula is None and size.text not in named:
            named[size.text], sources[size.text] = length, parameter.name
    for parameter, size, length in _each_size(signature, shapes):
        wanted = _value(signature, size, named)
        if length < wanted or (length > wanted and not size.at_least):
            names = size.formula.co_names if size.formula else (size.text,)
            reasons = "".join(f"; '{sources[name]}' has {name} = {named[name]}" for name in names if name in named)
            found = list(shapes[parameter.name])
            raise signature.error(f"'{parameter.name}' must be {parameter.shape}, and is {found}{reasons}")
    return named


def _value(signature: Signature, size: Size, named: Mapping[str, int]) -> int:
    return named[size.text] if size.formula is None else eval(size.formula, signature.constants, named)
