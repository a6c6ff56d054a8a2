"""From the entries of `methods` to one set of options for each method, with its label."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from coverlab import limits
from coverlab.errors import unknown
from coverlab.experiment.criteria import criterion_label
from coverlab.experiment.document import Field
from coverlab.experiment.estimators import ESTIMATOR_KEYS
from coverlab.experiment.steps import FIT_KEYS
from coverlab.inference.options import Entry
from coverlab.inference.schemes import SCHEMES
from coverlab.inference.standard_errors import STANDARD_ERRORS

Options = Mapping[str, Field]


def options_of(table: Mapping[str, Entry]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(key for entry in table.values() for key in entry.options))


@dataclass(frozen=True)
class Kind:
    options: tuple[str, ...] = ()
    """Its keys, beside the one that names it."""
    whole: tuple[str, ...] = ()
    """The options whose lists are values, and do not expand to several methods."""
    is_word: bool = False
    """Its key may stand alone."""
    heading: str = "{value}"
    """How its label starts."""


POINT = ""
"""The kind that no key names."""
_OF_ERRORS = ("reference", *options_of(STANDARD_ERRORS))
_OF_ESTIMATES = (*ESTIMATOR_KEYS, "earlier", "scale")
_LIMITS = ("lower", "upper")
_OF_TESTS = (*FIT_KEYS, "earlier", "permute", "resamples")
_OF_BOOTSTRAPS = ("interval", "resamples", "inner", "se", "impose_null", "prior", "outcomes", "band", "cluster")
TESTS = ("test", "statistic")
KINDS = {
    "test": Kind(("terms", "hypothesis", "se", *_OF_ERRORS, "df", "cluster", "bootstrap", "impose_null", *_OF_TESTS)),
    "statistic": Kind(("reference", "tails", *_OF_TESTS)),
    "bootstrap": Kind((*_OF_BOOTSTRAPS, *options_of(SCHEMES), *_OF_ESTIMATES, *_LIMITS), ("outcomes",)),
    "posterior": Kind(
        ("tau", "prior_covariance", "sigma", "draws", "band", *_OF_ESTIMATES),
        ("prior_covariance",),
        heading="posterior",
    ),
    "select": Kind(("candidates", "se", *_OF_ERRORS), ("candidates",), heading="select {value}"),
    "python": Kind(("with", "subset")),
    "likelihood_ratio": Kind(_OF_ESTIMATES, is_word=True, heading="likelihood_ratio"),
    "plug_in": Kind(_OF_ESTIMATES, is_word=True, heading="plug_in"),
    "se": Kind(
        (*_OF_ERRORS, "df", "cluster", "band", "draws", *_OF_ESTIMATES, *_LIMITS)
    ),  # late, because it is also an option of others
    POINT: Kind((*_OF_ESTIMATES, *_LIMITS), heading=""),
}
WORDS = tuple(key for key, kind in KINDS.items() if kind.is_word)
"""The methods that are written as one word, beside the standard errors."""
OVER_A_FUNCTION = ("bootstrap", "se")
"""The kinds of method that a Python function may stand under."""
_SHOWN_BARE = ("interval", "reference", "se", "weights", "variance", "band", "kernel", "blocks")
"""The options whose values say in a label what they are, if they are words."""
_AS_WRITTEN = ("model", "estimate", *TESTS)
_ARGUMENT = "with."


class Listed(NamedTuple):
    label: str
    kind: str
    options: Options
    item: Field


def listed_methods(given: Field) -> Iterator[Listed]:
    """A list in an option stands for a method with each of its values."""
    labels: set[str] = set()
    for item in given.items():
        kind, options = _options(item)
        options = _with_arguments_apart(options)
        lists = {
            name: field.items()
            for name, field in options.items()
            if isinstance(field.value, list) and name not in KINDS[kind].whole
        }
        if math.prod(map(len, lists.values())) + len(labels) > limits.RECORDS_A_REPLICATE:
            raise item.error(f"there may be at most {limits.RECORDS_A_REPLICATE:,} methods")
        for values in itertools.product(*lists.values()):
            own = options | dict(zip(lists, values, strict=True))
            if (label := _label(kind, own, list(lists))) in labels:
                raise item.error(f"two methods are labelled '{label}'; give one a 'name'")
            labels.add(label)
            yield Listed(label, kind, _with_arguments_together(own), item)


def is_a_test(item: Field) -> bool:
    return _options(item)[0] in TESTS


def _with_arguments_apart(options: dict[str, Field]) -> dict[str, Field]:
    """Each entry of `with` as an option, so that it is listed and labelled like the others."""
    apart: dict[str, Field] = {}
    for key, field in options.items():
        if key == "with" and isinstance(field.value, dict):
            apart |= {_ARGUMENT + name: argument for name, argument in field.value.items()}
        else:
            apart[key] = field
    return apart


def _with_arguments_together(options: dict[str, Field]) -> dict[str, Field]:
    together = {key: field for key, field in options.items() if not key.startswith(_ARGUMENT)}
    if arguments := {key.removeprefix(_ARGUMENT): field for key, field in options.items() if key not in together}:
        together["with"] = replace(next(iter(arguments.values())), value=arguments, key="with")
    return together


def inference_of_a_function(options: Options) -> str:
    """The kind of method that a Python function stands under; "python" if it stands alone."""
    return next((key for key in OVER_A_FUNCTION if key in options), "python")


def _options(item: Field) -> tuple[str, dict[str, Field]]:
    """The key that says what kind of method it is, and all its options."""
    if callable(item.value):
        return "python", {"python": item}
    if not isinstance(item.value, dict):
        word = item.word([*STANDARD_ERRORS, *WORDS], "method")
        key = word if word in WORDS else "se"
        return key, {key: item}
    options = {name.lower(): field for name, field in item.value.items()}
    if "python" in options:
        _check_python(item, options)
        return "python", options
    key = next((key for key in KINDS if key in options), POINT)
    if key == POINT:
        _check_point(item, options)
    Field(options, item.place).mapping(keys_of(key))
    if KINDS[key].is_word and str(options[key].plain()).lower() in ("false", "no", "0"):
        raise options[key].error(f"'{key}: false' names no method; leave the entry out")
    return key, options


def _check_python(item: Field, options: Options) -> None:
    kind = inference_of_a_function(options)
    for name, field in options.items():
        owners = [f"'{key}'" for key in OVER_A_FUNCTION if name in KINDS[key].options]
        if kind == "python" and owners and name not in ESTIMATOR_KEYS:
            raise field.error(f"a Python method with '{name}' needs {' or '.join(owners)}")
    Field(options, item.place).mapping(keys_of_a_function(kind))


def keys_of_a_function(kind: str) -> list[str]:
    """Of a Python method that stands under that kind of method, or alone."""
    of_inference = [key for key in KINDS[kind].options if key not in ESTIMATOR_KEYS or key in options_of(SCHEMES)]
    if kind == "se":  # only a wild bootstrap has weights of its own
        of_inference.remove("weights")
    of_inference = [key for key in of_inference if key not in ("prior", "outcomes")]
    return ["python", "name", *KINDS["python"].options, *OVER_A_FUNCTION, *of_inference]


def keys_of(kind: str) -> list[str]:
    """Of any other method."""
    return [*([] if kind == POINT else [kind]), "name", *KINDS[kind].options]


def _check_point(item: Field, options: Options) -> None:
    """An option of some inference is not left to do nothing."""
    naming = [key for key in KINDS if key != POINT]
    known = {"name", *(name for kind in KINDS.values() for name in kind.options)}
    for name, field in options.items():
        if name not in known:
            raise unknown("key", name, [*naming, *sorted(known)], field.place)
    for name in options.keys() - {"name", *KINDS[POINT].options}:
        owners = sorted(key for key in naming if name in KINDS[key].options)
        raise item.error(f"a method with '{name}' needs one of the keys {', '.join(owners)}")
    if not options:
        raise item.error(f"a method needs a 'name', an 'estimate', or one of the keys {', '.join(naming)}")


def _label(kind: str, options: Options, listed: list[str]) -> str:
    """Its name and the listed options; without a name, every option."""

    def shown(name: str) -> str:
        plain = options[name].plain()
        if name == "python":
            return str(plain).rpartition(":")[2]
        if name == "select":
            return criterion_label(options[name])
        if name in _AS_WRITTEN and isinstance(plain, str):
            return plain
        is_word = _is_a_word(name, plain, kind) if name in _SHOWN_BARE else name in (kind, "bootstrap")
        return str(plain).lower() if is_word else f"{name.removeprefix(_ARGUMENT)}={plain}"

    if "name" in options:
        return " ".join([options["name"].text(), *(shown(name) for name in listed if name != "name")])
    heading = KINDS[kind].heading.format(value=shown(kind) if kind != POINT else "")
    rest = [shown(name) for name in options if name != kind and name not in KINDS[kind].whole]
    return " ".join(filter(None, [heading, *rest]))


def _is_a_word(name: str, plain: object, kind: str) -> bool:
    """`se` may also be an expression, and `weights` a fit's."""
    if name == "weights":
        return kind == "bootstrap"
    return isinstance(plain, str) and plain.isidentifier()


def read_reference(given: Field | None, labels: list[str]) -> str:
    """The label that `compare_to` names, or none."""
    if given is None:
        return ""
    text = given.text()
    for label in [text] if text in labels else labels:
        if label.lower() == text.lower():
            return label
    raise unknown("method", text, labels, given.place)
