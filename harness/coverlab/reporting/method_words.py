"""A method in sentences, with the defaults that it was run with.

Its options are those of the experiment file, over those that the run settled. Numbers stay as they were written, so
one that the grid gives is its name.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from coverlab.experiment.steps import FIT_KEYS
from coverlab.reporting import glossary
from coverlab.reporting.labels import capitalised, in_a_list, label

Options = Mapping[str, Any]
_SETTLED_WORDS = ("bootstrap", "interval", "reference", "test", "kernel", "blocks")
"""The run has these in one spelling, and has looked up any grid name in them."""


def in_words(value: object) -> str:
    """A part of an experiment or a manifest, on one line."""
    if isinstance(value, dict):
        parts = {
            key: f"({in_words(item)})" if isinstance(item, dict) else in_words(item) for key, item in value.items()
        }
        return "; ".join(f"{key}: {part}" for key, part in parts.items())
    if isinstance(value, list):
        return ", ".join(f"[{in_words(item)}]" if isinstance(item, list | dict) else in_words(item) for item in value)
    return str(value)


def _for_each(value: object) -> str:
    """An expression, or a mapping of them by target."""
    if isinstance(value, dict):
        return in_a_list([f"{item} for {target}" for target, item in value.items()], 12)
    return in_words(value)


def _sentences(*parts: str) -> str:
    return " ".join(f"{capitalised(part)}." for part in parts if part)


def of_a_method(written: Options, ways: Sequence[Options], experiment: Options) -> str:
    """`ways` are those in which the run settled it. There are several if its defaults depend on the grid."""
    texts = []
    for settled in ways:
        options = {key: label(value) if isinstance(value, float) else value for key, value in settled.items()}
        options |= dict(written) | {key: settled[key] for key in _SETTLED_WORDS if key in settled}
        if settled.get("se") in glossary.STANDARD_ERRORS:
            options["se"] = settled["se"]
        if "statistic" in written:
            options |= written
        if str(written.get("test")).lower() == "f":
            options["test"] = "f"
        if isinstance(count := options.get("resamples"), str):
            options["resamples"] = f"B (the grid's {count})"
        step = (experiment.get("steps") or {}).get(str(written.get("model", experiment.get("model"))))
        options["has_equations"] = isinstance(step, dict) and "equations" in step
        estimator = _estimator(written, settled, experiment)
        texts.append(_sentences(*estimator, *_inference(options, experiment), _earlier(options)))
    return " In other scenarios: ".join(dict.fromkeys(texts))


def of_a_step(step: object) -> str:
    return _sentences(_fit(step)) if isinstance(step, dict) else in_words(step)


def of_a_criterion(written: object) -> str:
    if isinstance(written, str) and written in glossary.WHOLE_METHODS:
        return glossary.WHOLE_METHODS[written]
    return _sentences(f"chooses the candidate with the smallest {_criterion(written)}")


def _criterion(written: object) -> str:
    if not isinstance(written, dict):
        return glossary.CRITERIA.get(str(written).lower(), str(written))
    if isinstance(splits := written.get("cv"), dict):
        return (
            f"cross-validation loss over {splits.get('splits')} random sets of {splits.get('leave_out')} held-out rows"
        )
    if splits:
        return f"{splits}-fold cross-validation loss, with random folds"
    return f"value of {written['value']}" if "value" in written else f"value of the function {written.get('python')}"


def _estimator(written: Options, settled: Options, experiment: Options) -> list[str]:
    if "python" in written:
        arguments = f", with {in_words(written['with'])}" if "with" in written else ""
        return [f"the Python function {written['python']}{arguments}{_on_rows(written)}"]
    if "select" in written:
        candidates = in_words(written.get("candidates", experiment.get("candidates")))
        return [
            f"of the candidates ({candidates}), that with the smallest {_criterion(written['select'])}",
            "it is then used as if it had not been chosen",
        ]
    is_a_multiplier = "weights" in settled
    own = {key: written[key] for key in FIT_KEYS if key in written and not (key == "weights" and is_a_multiplier)}
    keys = {key: experiment[key] for key in FIT_KEYS if key in experiment and key != "subset"} | own
    if isinstance(step := (experiment.get("steps") or {}).get(str(keys.get("model"))), dict):
        keys = step | {key: value for key, value in (own if "model" in own else keys).items() if key != "model"}
    has_a_fit = "model" in keys or "equations" in keys
    if "statistic" in written:
        return [_fit(keys) if "model" in own else "", f"the statistic is {written['statistic']}{_on_rows(own)}"]
    if "estimate" in written:
        return [
            _fit(keys) if "model" in own else "",
            f"the estimate is {_for_each(written['estimate'])}{_on_rows(own)}",
        ]
    return [_fit(keys) if has_a_fit else f"the sample's {in_words(experiment.get('targets', 'value'))}{_on_rows(own)}"]


def _on_rows(keys: Options) -> str:
    return f", on the rows where {keys['subset']}" if "subset" in keys else ""


def _fit(keys: Options) -> str:
    weights = f", with the weights {keys['weights']}" if "weights" in keys else ""
    return _model(keys) + weights + _on_rows(keys)


def _model(keys: Options) -> str:
    if "equations" in keys:
        return f"the {in_words(keys.get('parameters'))} that set to zero the sums of {in_words(keys['equations'])}"
    model, family = in_words(keys.get("model")), keys.get("family")
    if isinstance(family, dict):
        return f"the model {model} with the log-density {family.get('logpdf')}, by maximum likelihood"
    if "~" not in model:
        return f"the model {model} in the {family or 'normal'} family, by maximum likelihood"
    if re.search(r"\(\s*1\s*\|", model):
        is_ml = str(keys.get("reml")).lower() in ("false", "no")
        way = "maximum likelihood" if is_ml else "REML"
        return f"linear mixed model, {model}, with a normal random intercept, by {way}"
    family = str(family or "gaussian")
    regression = glossary.REGRESSIONS.get(family.lower(), f"regression in the family {family}")
    if "working" in keys:
        way = f"generalised estimating equations with an {keys['working']} working correlation"
    elif "penalty" in keys:
        way = "maximum likelihood with Firth's penalty"
    elif family.lower() == "cox":
        way = f"partial likelihood, with {str(keys.get('ties', 'efron')).title()}'s treatment of ties"
    else:
        way = "least squares" if family.lower() == "gaussian" else "maximum likelihood"
    return f"{regression}, {model}, by {way}"


def _inference(options: Options, experiment: Options) -> list[str]:
    if "test" in options or "statistic" in options:
        return _test(options, experiment)
    if "lower" in options or "upper" in options:
        limits = [_for_each(options.get(side, end)) for side, end in (("lower", "-infinity"), ("upper", "infinity"))]
        draws = f"the draws are {_resamples(options)}" if "bootstrap" in options else ""
        made = [f"the interval runs from {limits[0]} to {limits[1]}", draws, _error(options, "se is the")]
    else:
        made = next((words(options) for key, words in _INTERVALS.items() if key in options), [])
    if str(options.get("scale", "none")).lower() != "none":
        made.append(f"it is made on the {options['scale']} scale, and transformed back")
    if str(options.get("band")).lower() == "simultaneous":
        draws = f", from {options['draws']} draws" if options.get("draws") else ""
        made.append(f"on the curve it is widened to a simultaneous (sup-t) band{draws}")
    return made


def _error(options: Options, start: str) -> str:
    """Empty if it has none."""
    if not (se := options.get("se")):
        return ""
    if not isinstance(se, str) or se not in glossary.STANDARD_ERRORS:
        return f"{start} standard error {_for_each(se)}"
    if se == "fisher" and not options["is_a_model"]:
        return f"{start} usual standard error of a mean, with the divisor n - 1"
    words = glossary.STANDARD_ERRORS[se]
    if se == "sandwich" and (options["has_equations"] or not options["is_a_model"]):
        words = glossary.SANDWICH_WITHOUT_A_LIKELIHOOD
    return f"{start} {words}{_of_the_error(se, options)}"


def _of_the_error(se: str, options: Options) -> str:
    """Its options."""
    parts = []
    if se in ("fisher", "observed") and options["has_dispersion"]:
        is_ml = str(options.get("variance")).lower() == "ml"
        estimated = "maximum-likelihood dispersion" if is_ml else "dispersion from Pearson's sum of squares over n - p"
        parts.append(
            f"and the known standard deviation {options['sigma']}" if "sigma" in options else f"and the {estimated}"
        )
    if se == "hac":
        bandwidth = str(options.get("bandwidth", "andrews"))
        reach = "Andrews' AR(1) bandwidth" if bandwidth.lower() == "andrews" else f"the bandwidth {bandwidth}"
        reach = f"{options['lags']} lags" if "lags" in options else reach
        parts.append(f"from the {glossary.KERNELS[options['kernel']]} kernel with {reach}")
    if se == "ewc":
        parts.append(f"from {_cosines(options)} cosines")
    if "cluster" in options:
        ways = str(options["cluster"]).replace("+", "and")
        verb = (
            "with the scores first summed"
            if se in ("hac", "ewc")
            else "clustered two ways,"
            if "+" in str(options["cluster"])
            else "clustered"
        )
        parts.append(f"{verb} by {ways}")
    return "".join(f", {part}" for part in parts)


def _cosines(options: Options) -> str:
    return in_words(options.get("df", f"floor(0.4 {'G' if options['by_cluster'] else 'n'}^(2/3))"))


def _degrees(options: Options) -> str:
    """Of freedom, of a t reference."""
    if "df" in options:
        return _for_each(options["df"])
    if options["reference"] in glossary.DEGREES:
        return glossary.DEGREES[options["reference"]]
    if options.get("se") == "ewc":
        return _cosines(options)
    if "+" in str(options.get("cluster")):
        return "min(G1, G2) - 1"
    return "G - 1" if options["by_cluster"] and str(options.get("se")) in glossary.STANDARD_ERRORS else "n - p"


def _wald(options: Options) -> list[str]:
    is_normal = options["reference"] == "normal"
    reference = (
        "the normal distribution" if is_normal else f"a t distribution with {_degrees(options)} degrees of freedom"
    )
    return [_error(options, "Wald interval with the"), f"the reference is {reference}"]


def _resamples(options: Options) -> str:
    units = "clusters" if options["by_cluster"] else "rows"
    fields = {"length": f"ceil({'G' if options['by_cluster'] else 'n'}^(1/3))", **options, "units": units}
    fields |= {
        "weights": str(options.get("weights")).title(),
        "mean": "mean " if options.get("blocks") == "stationary" else "",
    }
    text = f"{options['resamples']} {glossary.SCHEMES[options['bootstrap']].format_map(fields)}"
    if options["bootstrap"] == "parametric" and "sigma" in options:
        text += f", with the known standard deviation {options['sigma']}"
    return text + (f", where the clusters are {options['cluster']}" if "cluster" in options else "")


def _bootstrap(options: Options) -> list[str]:
    if "prior" in options:
        posterior = f"the outcomes' probabilities from Dirichlet({options['prior']} + counts)"
        return [f"percentile interval from {options['resamples']} draws of {posterior}"]
    interval = glossary.INTERVALS[options["interval"]].format_map(options)
    if str(options.get("impose_null")).lower() in ("true", "yes") and options["interval"] != "inverted":
        interval = "bootstrap-t test with equal tails and the null imposed,"
    return [f"{interval} from {_resamples(options)}", _error(options, "it is studentized by the")]


def _posterior(options: Options) -> list[str]:
    is_flat = str(options.get("tau", "inf")).lower().lstrip(".").startswith("inf")
    prior = (
        "a flat prior"
        if is_flat
        else f"the prior N(0, {options['tau']} times {in_words(options.get('prior_covariance', 'I'))})"
    )
    sigmas = {"jeffreys": "the prior 1 / sigma", "estimate": "sigma^2 fixed at RSS / n"}
    sigma = sigmas.get(str(options["sigma"]).lower(), f"sigma known to be {options['sigma']}")
    draws = f", from {options['draws']} draws" if options.get("draws") else ""
    return [f"equal-tailed posterior interval under {prior} for the coefficients and {sigma}{draws}"]


_INTERVALS = {
    "bootstrap": _bootstrap,
    "posterior": _posterior,
    "likelihood_ratio": lambda options: ["profile likelihood-ratio interval, against chi-square(1)"],
    "plug_in": lambda options: ["the interval is between the fitted distribution's own quantiles"],
    "reference": _wald,
    "point": lambda options: ["it has no interval"],
}
"""By the first of these that a method has."""


def _test(options: Options, experiment: Options) -> list[str]:
    parts = []
    if "test" in options:
        terms = in_words(options["terms"]) if "terms" in options else "every term but the intercept"
        null = _for_each(options.get("hypothesis", experiment.get("hypothesis", 0)))
        error = _error(options, ", with the")
        parts.append(f"{glossary.TESTS[options['test']]} that the coefficients of {terms} equal {null}{error}")
    tails = glossary.TAILS.get(str(options["tails"]).lower(), options["tails"])
    return [*parts, f"the p-value is {tails} of {_null_distribution(options)}"]


def _null_distribution(options: Options) -> str:
    if "permute" in options:
        return f"{options['resamples']} random permutations of {options['permute']}, with the sample counted among them"
    if "bootstrap" in options:
        return f"{_resamples(options)}, with the null imposed"
    if "statistic" in options:
        return in_words(options["reference"])
    if options.get("reference", "normal") == "normal":
        return "chi-square(q), for q coefficients"
    if options["reference"] == "hotelling":
        return f"Hotelling's F(q, d - q + 1), for q coefficients and d = {_degrees(options)}"
    return f"F with q and {_degrees(options)} degrees of freedom, for q coefficients"


def _earlier(options: Options) -> str:
    """What becomes of the uncertainty in the steps that it uses."""
    if str(options.get("earlier")).lower() == "known":
        return "the results of earlier steps are taken as known"
    if not options["uses_steps"] or options["is_a_model"]:
        return ""
    if "permute" in options or "bootstrap" in options or options.get("se") in ("jackknife", "cr3"):
        return "its steps are repeated in every resample"
    is_stacked = str(options.get("se")) in glossary.STANDARD_ERRORS
    return "the estimating equations of its steps are stacked, so the error allows for them" if is_stacked else ""
