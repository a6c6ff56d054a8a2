"""The interval methods, and how an experiment names them."""

import itertools
import math
from collections.abc import Mapping

from coverlab import limits
from coverlab.errors import unknown
from coverlab.experiment.document import Field
from coverlab.inference.after_selection import AfterSelection
from coverlab.inference.base import Method, Setting
from coverlab.inference.bootstrap import Bootstrap
from coverlab.inference.identity import identity
from coverlab.inference.likelihood_ratio import LikelihoodRatio
from coverlab.inference.own import Own
from coverlab.inference.plug_in import PlugIn
from coverlab.inference.posterior import Posterior
from coverlab.inference.variances import KINDS
from coverlab.inference.wald import Wald

# `se` is last because it is also an option of others.
METHODS: dict[str, type[Method]] = {
    "bootstrap": Bootstrap,
    "posterior": Posterior,
    "select": AfterSelection,
    "python": Own,
    "likelihood_ratio": LikelihoodRatio,
    "plug_in": PlugIn,
    "se": Wald,
}
_WORDS = ("likelihood_ratio", "plug_in")


def read_methods(given: Field, setting: Setting) -> dict[str, Method]:
    """By label."""
    found: dict[str, Method] = {}
    for item in given.items():
        key, options = _options(item)
        kind = METHODS[key]
        if setting.predicting and not kind.predicts:
            raise item.error(f"'{key}' gives no interval for a new observation; use fisher, posterior or plug_in")
        listed = {
            name: field.items()
            for name, field in options.items()
            if isinstance(field.value, list) and name not in kind.WHOLE
        }
        if math.prod(map(len, listed.values())) + len(found) > limits.RECORDS_A_REPLICATE:
            raise item.error(f"there may be at most {limits.RECORDS_A_REPLICATE:,} methods")
        for values in itertools.product(*listed.values()):
            own = options | dict(zip(listed, values, strict=True))
            if (label := _label(key, own, listed)) in found:
                raise item.error(f"two methods are labelled '{label}'; give one a 'name'")
            chosen = {name: setting.scenario.choose(field) for name, field in own.items()}
            method = found[label] = kind(chosen, setting)
            method.spec = {name: field.plain() for name, field in own.items()}
            method.identity = identity(method, chosen)
    return found


def _options(item: Field) -> tuple[str, dict[str, Field]]:
    """The key that says what kind of method it is, and all its options."""
    if callable(item.value):
        return "python", {"python": item}
    if not isinstance(item.value, dict):
        word = item.word([*KINDS, *_WORDS], "method")
        return (word, {word: item}) if word in _WORDS else ("se", {"se": item})
    options = {name.lower(): field for name, field in item.value.items()}
    key = next((key for key in METHODS if key in options), None)
    if key is None:
        known = {"name", *(name for kind in METHODS.values() for name in kind.OPTIONS)}
        for name in options.keys() - known:
            raise unknown("key", name, [*METHODS, *sorted(known)], options[name].place)
        raise item.error(f"a method needs one of the keys {', '.join(METHODS)}")
    Field(options, item.place).mapping([key, "name", *METHODS[key].OPTIONS])
    if key in _WORDS and str(options[key].plain()).lower() in ("false", "no", "0"):
        raise options[key].error(f"'{key}: false' names no method; leave the entry out")
    return key, options


def _label(key: str, options: Mapping[str, Field], listed: Mapping[str, object]) -> str:
    """Its name and the listed options; without a name, every option."""

    def word(name: str) -> str:
        plain = options[name].plain()
        text = str(plain).rpartition(":")[2] if name == "python" else str(plain).lower()
        return text if name in (key, "interval", "reference", "se", "weights", "variance") else f"{name}={plain}"

    if "name" in options:
        return " ".join([options["name"].text(), *(word(name) for name in listed if name != "name")])
    head = {"posterior": key, "select": f"select {word(key)}"}.get(key, key if key in _WORDS else word(key))
    return " ".join([head, *(word(name) for name in options if name != key and name not in METHODS[key].WHOLE)])
