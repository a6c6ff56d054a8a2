"""`study: coverage`: how estimates and intervals behave against the truth."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from coverlab import limits
from coverlab.data.sample import Sample
from coverlab.errors import InputError, at
from coverlab.estimators.model import Model, read_model
from coverlab.estimators.statistics import Statistics
from coverlab.estimators.targets import Locations, Parameters, Targets
from coverlab.experiment import process as processes
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.grid import GridScope, Scenario, points
from coverlab.expressions.graph import ZERO, Node
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import Scope
from coverlab.inference import read_methods
from coverlab.inference.base import Analysis, Limits, Method, Setting
from coverlab.inference.wald import critical_values
from coverlab.population.scores import mean_and_error, with_error
from coverlab.studies import dependence, measures, truths
from coverlab.studies.intervals import JOINT, Aim, IntervalPlan, reference_in
from coverlab.studies.plan import Finish, Row
from coverlab.truth.checked import is_simple
from coverlab.truth.computed import computed
from coverlab.truth.estimand import NoTruthError, Theory
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.simd import rows
from coverlab_kernels.statistics import intervals

KEYS = (
    *processes.KEYS,
    *("model", "family", "targets", "curve", "predict", "methods", "level"),
    *("truth", "hypothesis", "compare_to", "joint", "candidates"),
)


class CoveragePlan(IntervalPlan):
    def __init__(self, experiment: Experiment, scenario: Scenario, frozen: Any = None) -> None:
        keys = {
            key: scenario.choose(field) if key in ("model", "family") else field
            for key, field in experiment.keys.items()
        }
        process, scope = processes.build(experiment, scenario)
        self.outcome: Node | None = None
        self.locations: Locations | None = None
        self.process = process
        self.estimand = self._estimand(keys, scope, experiment, scenario)
        labels = self.estimand.labels if self.estimand else tuple(item.text() for item in keys["targets"].items())
        if len(set(labels)) < len(labels):
            raise (keys.get("targets") or keys.get("curve") or keys["predict"]).error("a target is given twice")
        setting = Setting(
            self.estimand, process, scope, scenario, experiment, self.outcome is not None, keys.get("family")
        )
        methods = read_methods(experiment.need("methods"), setting)
        reference = reference_in(keys.get("compare_to"), methods)
        super().__init__(process, methods, [], experiment.levels(), reference)
        if len(methods) * len(labels) * len(self.levels) > limits.RECORDS_A_REPLICATE:
            raise keys["methods"].error(
                f"methods times targets times levels may be at most {limits.RECORDS_A_REPLICATE:,}"
            )
        self.fields += self.outcome is not None or any(method.extra for method in methods.values())
        self.theory: Theory | None = None
        self.aims = self._aims(labels, keys, scope, experiment, frozen or {})
        supplied = {aim.label for aim in self.aims if aim.kind == "supplied"}
        self.frozen = {"targets": truths.freeze(self.theory, labels, supplied)}
        if any(method.user for method in methods.values()):
            self.frozen["order"] = dependence.order_of(labels, (frozen or {}).get("order", ()))
        self.whole = self._whole(keys["joint"], experiment, frozen or {}) if experiment.flag("joint") else None
        processes.check_size(1, self.doubles, keys["methods"])

    def _estimand(
        self, keys: dict[str, Field], scope: Scope, experiment: Experiment, scenario: Scenario
    ) -> Model | Statistics | None:
        if "model" not in keys:
            for key in keys.keys() & {"family", "curve", "predict"}:
                raise keys[key].error(f"'{key}' needs a 'model'")
            if "targets" not in keys:
                raise experiment.root.error(
                    "the experiment needs a 'model', or statistics such as mean(y) as its 'targets'"
                )
            items = experiment.need("methods").items()
            if "truth" in keys and all(
                callable(m.value) or (isinstance(m.value, dict) and "python" in m.value) for m in items
            ):
                return None  # the user's own methods may estimate anything
            return Statistics.of(keys["targets"].items(), scope)
        model = read_model(keys["model"], keys.get("family"), scope, self.process)[1]
        if self.process.n < model.size:
            raise keys["model"].error(
                f"the model has more parameters ({model.size}) than there are rows ({self.process.n})"
            )
        parameters = Parameters(model.matrix, model.family, GridScope(scenario))
        found = [parameters.target(item) for item in keys["targets"].items()] if "targets" in keys else []
        for key, name in (("curve", "mu"), ("predict", "y")):
            if key in keys:
                if key == "predict" and keys.keys() & {"targets", "curve", "truth", "hypothesis", "joint"}:
                    raise keys[key].error(
                        "'predict' is scored against new data, so targets, curves and truths need a study of their own"
                    )
                with at(keys[key].place):
                    self.locations = Locations(points(keys[key].mapping(), scope), scope)
                    named = read_model(keys["model"], keys.get("family"), self.locations.named(scope), self.process)[1]
                    response = named.response if key == "predict" else ZERO
                    found += parameters.curve(name, self.locations, named.matrix, response)
                    if key == "predict":
                        self.outcome = self.locations.at([response])[0]
        return model.aimed_at(Targets.of(found, parameters.forms)) if found else model

    def _aims(
        self, labels: Sequence[str], keys: dict[str, Field], scope: Scope, experiment: Experiment, frozen: Any
    ) -> list[Aim]:
        if self.outcome is not None:
            return [Aim(label, 0.0, kind="a new observation") for label in labels]
        supplied, nulls = (
            truths.by_target(keys.get(key), labels, scope, self.locations) for key in ("truth", "hypothesis")
        )
        where = (keys.get("model") or keys["targets"]).place
        with at(where):
            needed = any(label not in supplied for label in labels)
            found = computed(self.estimand, self.process, needed, experiment.shared) if self.estimand else None
        if isinstance(found, Theory):
            self.theory = truths.thaw(found, labels, frozen.get("targets"))
        values = dict(zip(labels, self.theory.truth, strict=True)) if self.theory else {}
        why_not = self.theory.why_not if self.theory else "is not known"
        for label in labels:
            if label not in supplied and np.isnan(values.get(label, np.nan)):
                problem = (
                    found.message if isinstance(found, NoTruthError) else f"the population value of '{label}' {why_not}"
                )
                raise InputError(
                    f"{problem}. To run the study anyway, say what '{label}' should cover under 'truth'", where
                )
        kind, curve, aims = (
            "pseudo-true" if isinstance(self.estimand, Model) else "population",
            len(self.locations or ()),
            [],
        )
        for t, label in enumerate(labels):
            aim = Aim(
                label, supplied.get(label, 0.0), hypothesis=nulls.get(label, 0.0), on_curve=t >= len(labels) - curve
            )
            if self.theory and label not in supplied:
                truth, error = float(self.theory.truth[t]), float(self.theory.error[t])
                aim = replace(aim, truth=truth, error=error, kind=kind, is_simple=is_simple(truth, error))
            aims.append(aim)
        return aims

    def _whole(self, asked: Field, experiment: Experiment, frozen: Any) -> tuple[Model, np.ndarray]:
        """The model aimed at all its parameters, and their truths."""
        if not isinstance(self.estimand, Model) or not any(method.has_joint for method in self.methods.values()):
            raise asked.error("'joint' needs a model, and a method with standard errors or likelihood_ratio")
        parameters = Parameters(self.estimand.matrix, self.estimand.family)
        whole = self.estimand.aimed_at(Targets.of(parameters.whole, parameters.forms))
        known = {aim.label: aim.truth for aim in self.aims if aim.kind == "supplied"}
        if not known.keys() >= set(whole.labels):
            found = computed(whole, self.process, True, experiment.shared)
            if not isinstance(found, Theory) or np.isnan(found.truth).any():
                raise asked.error(
                    "a parameter has no pseudo-true value, so 'joint' needs each as a target with a 'truth'"
                )
            found = truths.thaw(found, whole.labels, frozen.get("whole"))
            self.frozen["whole"], known = (
                truths.freeze(found, whole.labels),
                dict(zip(whole.labels, found.truth, strict=True)) | known,
            )
        return whole, np.array([known[label] for label in whole.labels])

    def aims_of(self, label: str) -> Sequence[Aim]:
        return [*self.aims, Aim(JOINT, 0.0)] if self.whole and self.methods[label].has_joint else self.aims

    @property
    def design(self) -> Hashable:
        return super().design, self.estimand

    def circumstances(self, label: str) -> list[object]:
        return dependence.circumstances(self, label)

    def measures_of(self, label: str, aim: Aim) -> Sequence[str]:
        method = self.methods[label]
        if aim.label == JOINT or method.only:
            return ["joint_coverage"] if aim.label == JOINT else [name for name in method.only if name != "failed"]
        usual = measures.USUAL if self.outcome is None else measures.OF_INTERVALS
        found = [name for name in usual if method.has_errors or name not in measures.OF_ERRORS]
        found += measures.PAIRED if self.reference and label != self.reference else ()
        return found + {"": [], "coverage_if_selected": ["selected", method.extra]}.get(method.extra, [method.extra])

    def measures(self) -> set[str]:
        return {*super().measures(), *["simultaneous_coverage"] * any(aim.on_curve for aim in self.aims)}

    @property
    def nanoseconds(self) -> float:
        fit = self.estimand.work if self.estimand else 1
        return self.process.n * (
            len(self.process.variables) / 2 + fit * (1 + sum(m.work for m in self.methods.values())) / 3
        )

    @property
    def doubles(self) -> int:
        draws = sum(3 * getattr(getattr(method, "scheme", method), "count", 0) for method in self.methods.values())
        return super().doubles + self.process.n * (self.estimand.size if self.estimand else 0) + draws * len(self.aims)

    def attach(self, sample: Sample, records: Tile) -> list[Finish]:
        tape, labels, nulls = (
            sample.tape,
            tuple(aim.label for aim in self.aims),
            np.array([aim.hypothesis for aim in self.aims]),
        )
        analysis = Analysis(sample, self.estimand, labels, self.levels, nulls, self.outcome is not None)
        outcomes, finishes = tape.values(len(labels), len(self.levels)), []
        if self.outcome is not None:
            fresh = Program(tape, len(labels), stream=sample.stream("predict")).column(self.outcome)
            tape.call(
                rows.take, fresh, np.repeat(np.arange(len(labels)), len(self.levels)), outcomes.reshape(-1, tape.width)
            )
        for label, span in self.spans().items():
            method, part = self.methods[label], records[:, span]
            found = method.attach(analysis)
            finishes += self.record(sample, found if self.outcome is None else replace(found, extra=outcomes), part)
            if self.whole and method.has_joint:
                region = tape.values(len(intervals.FIELDS), 1, len(self.levels))
                critical = special.chdtri(len(self.whole[1]), 1 - np.array(self.levels))
                tape.call(
                    intervals.region,
                    statistic=method.joint(analysis, *self.whole),
                    fit_status=analysis.fitted.fit.status,
                    critical=critical,
                    out=region,
                )
                self.record(sample, Limits(region), part[:, -len(self.levels) :])
        return finishes

    def tally(self, records: np.ndarray, centres: np.ndarray) -> np.ndarray:
        if self.outcome is not None:  # measured from the new observation, the truth is 0
            records, outcomes = records[: measures.EXTRA].copy(), records[measures.EXTRA]
            records[[intervals.ESTIMATE, intervals.LOWER, intervals.UPPER]] -= outcomes
        return super().tally(records, centres)

    def summary(self, sums: np.ndarray, centres: np.ndarray, count: int) -> list[Row]:
        return super().summary(sums, centres, count) + (self._asymptotics(self.theory) if self.theory else [])

    def _asymptotics(self, theory: Theory) -> list[Row]:
        """Their errors are the quadrature's, and no replicate is behind them."""
        table = list[Row]()
        for label, method in self.methods.items():
            for name, by_scrambling in ({} if method.only else self._in_the_limit(method, theory)).items():
                values, errors = (part.tolist() for part in mean_and_error(by_scrambling))
                table += [
                    (label, aim.label, level, name, values[j][t], errors[j][t], 0)
                    for t, aim in enumerate(self.aims)
                    for j, level in enumerate(self.levels)
                ]
        return table

    @np.errstate(all="ignore")
    def _in_the_limit(self, method: Method, theory: Theory) -> dict[str, np.ndarray]:
        """Those of the asymptotic measures that the method has, each [level, target, scrambling]."""
        n, z = self.process.n, critical_values(self.levels)[:, None, None]
        se, found = np.sqrt(np.maximum(theory.variance, 0) / n), {}
        if (limit := method.limit(theory.limits)) is not None:
            found["asymptotic_model_se"] = np.sqrt(limit / n)
        if (limit := method.interval_limit(theory.limits)) is not None:
            half_width = z * np.sqrt(limit / n)
            error = np.where([aim.kind == "supplied" for aim in self.aims], theory.error, 0)
            distance = with_error(theory.truth - [aim.truth for aim in self.aims], error)
            below, above = (special.ndtr((side * half_width - distance) / se) for side in (-1, 1))
            found["asymptotic_coverage"] = above - below
        found = {"asymptotic_se": se, **found} if found else {}
        return {name: np.broadcast_to(value, (len(z), *se.shape)) for name, value in found.items()}

    def facts(self) -> dict[str, Any]:
        return super().facts() | ({"points": self._points(self.locations)} if self.locations else {})

    def _points(self, locations: Locations) -> dict[str, dict[str, float | str]]:
        """The variables' values behind each of the curve's targets."""
        rows = zip(*locations.columns.values(), strict=True)
        aims = self.aims[-len(locations) :]
        return {aim.label: dict(zip(locations.columns, row, strict=True)) for aim, row in zip(aims, rows, strict=True)}
