"""Reads the methods that are tests: `test` of a model's `terms`, and any `statistic`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from coverlab.data.evaluation import fits_behind, is_data
from coverlab.data.probabilities import distribution_in
from coverlab.errors import at
from coverlab.estimators.derived import Derived
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.model import Model
from coverlab.estimators.model_step import ModelStep
from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.document import Field
from coverlab.experiment.estimators import Aims, EstimatorReader, carried, with_earlier_known
from coverlab.experiment.inferences import InferenceReader, refuse_n_under_a_subset
from coverlab.experiment.method_lists import Options
from coverlab.experiment.steps import Written as WrittenFit
from coverlab.experiment.steps import read_steps, written_fit
from coverlab.experiment.tested_terms import hypothesis_for, tested_labels
from coverlab.expressions.graph import Node, walk
from coverlab.expressions.syntax import Syntax
from coverlab.formulas.locations import equal_but_apart
from coverlab.inference.base import Setting
from coverlab.inference.bootstrap import as_wild, usual_studentizer
from coverlab.inference.options import OptionError
from coverlab.inference.testing.base import TAILS, TEST, AgainstAReference, Law, Statistic, Test
from coverlab.inference.testing.permutation import Permutation
from coverlab.inference.testing.statistics import LikelihoodRatioStatistic, ScoreStatistic, WaldStatistic, Written
from coverlab.inference.testing.wild import WildTest

_BY_LIKELIHOOD = {"lr": LikelihoodRatioStatistic, "score": ScoreStatistic}
TESTS_OF_TERMS = ("f", "wald", *_BY_LIKELIHOOD)
_OF_ERRORS = ("se", "reference", "df", "variance", "sigma", "kernel", "lags", "bandwidth")
WALD_REFERENCES = {"chisq": "normal", "f": "t", "hotelling": "t"}
"""A Wald test's reference may be named for its own distribution, or for the interval's."""


class ReadTest(NamedTuple):
    estimator: Estimator
    test: Test
    keys: Mapping[str, Field]
    """Those of its fit, inherited ones included."""


@dataclass(frozen=True)
class TestReader:
    """For one method. `own` has its keys of a fit, and `options` the rest. `hypothesis` is the top level's."""

    setting: Setting
    estimators: EstimatorReader
    steps: Field | None
    hypothesis: Field | None
    own: Options
    options: Options
    earlier_known: bool

    def read(self) -> ReadTest:
        """It is not yet settled."""
        if "resamples" in self.options and not self.options.keys() & {"permute", "bootstrap"}:
            raise OptionError("resamples", "'resamples' goes with 'permute' or a wild 'bootstrap'")
        if "permute" not in self.options:
            return self._read(None)
        self._refuse(("bootstrap", "reference", "df"), "the permutations give the p-value")
        given, scope = self.options["permute"], self.estimators.scope
        name = given.text().strip("`")
        if name in scope.variables or name in scope.fits:
            raise given.error(f"'permute' names a variable of the data, and '{name}' is a step")
        with at(given.place):
            original = scope.column(Syntax("name", name, source=name))
        if not original.per_row:
            raise given.error(f"'permute' names a variable of the data, and '{name}' is one number")
        column, process = equal_but_apart(name, original), self.setting.process
        apart = AnalystScope(scope.data, process, scope.seed).with_names({name: column})
        read_steps(self.steps, apart, self.estimators.models)
        read = replace(self, estimators=replace(self.estimators, scope=apart))._read(column)
        _check_permutable(read.estimator, original, column, given)
        return read

    def _refuse(self, keys: tuple[str, ...], reason: str) -> None:
        for key in keys:
            if key in self.options:
                raise OptionError(key, f"'{key}' would do nothing, since {reason}")

    def _read(self, permuted: Node | None) -> ReadTest:
        if "statistic" in self.options:
            estimator, scope, keys = self._written_estimator()
            if "tails" not in self.options:
                raise OptionError("statistic", "a 'statistic' needs 'tails': upper, lower or both")
            statistic: Statistic = Written(None if permuted else self._law(scope))
            tails = self.options["tails"].word(TAILS)
        else:
            fit = self._fit()
            estimator, scope, keys, tails = self._tested_estimator(fit), fit.scope, fit.keys, "upper"
            statistic = self._of_coefficients(estimator, scope)
        reader = self._inference_reader(estimator, scope)
        test: Test = AgainstAReference(statistic, tails)
        if permuted:
            among = scope.subset if is_data(scope.subset) else self.setting.process.observed
            test = Permutation(statistic, tails, reader.count(self.options.get("resamples")), permuted, among)
        elif "bootstrap" in self.options:
            assert isinstance(statistic, WaldStatistic)
            count = reader.count(self.options.get("resamples"))
            test = WildTest(statistic, tails, count, as_wild(reader.scheme(self.options)))
        return ReadTest(estimator, test, {**keys, **self.own})

    def _inference_reader(self, estimator: Estimator, scope: AnalystScope) -> InferenceReader:
        setting, models = replace(self.setting, estimator=estimator), self.estimators.models
        return InferenceReader(setting, models, scope, estimator.labels, earlier_known=self.earlier_known)

    def _written_estimator(self) -> tuple[Estimator, AnalystScope, Mapping[str, Field]]:
        given = self.options["statistic"]
        if isinstance(given.value, dict):
            raise given.error("'statistic' is one expression")
        reader = replace(self.estimators, aims=Aims([Field(TEST, given.place)]))
        estimation = reader.read({**self.own, "estimate": given})
        estimator = estimation.with_sizes or estimation.estimator
        derived = Derived.of_model(estimator) if isinstance(estimator, Model) else estimator
        keys = {key: field for key, field in estimation.keys.items() if key != "estimate"}
        return with_earlier_known(derived) if self.earlier_known else derived, estimation.scope, keys

    def _law(self, scope: AnalystScope) -> Law:
        if "reference" not in self.options:
            raise OptionError(
                "statistic", "a 'statistic' needs a 'reference', such as chisq(2), or a column to 'permute'"
            )
        given = self.options["reference"]
        refuse_n_under_a_subset(given, scope)
        with at(given.place):
            distribution, parameters = distribution_in(given.syntax(), scope)
        if any(parameter.per_row for parameter in parameters):
            raise given.error(f"each parameter of the reference '{given.text()}' must be one number, not a column")
        return Law(distribution, tuple(parameters))

    def _fit(self) -> WrittenFit:
        estimators = self.estimators
        fit = written_fit(self.own, estimators.top, estimators.scope, estimators.models)
        if fit is None:
            raise OptionError("test", "a 'test' needs a 'model'; without one, write a 'statistic'")
        return fit

    def _tested_estimator(self, fit: WrittenFit) -> Estimator:
        """Its targets are the coefficients that are tested."""
        place = self.options.get("terms", self.options["test"]).place
        aims = Aims([Field(label, place) for label in tested_labels(fit, self.options.get("terms"))])
        estimator = aims.of_fit(fit)
        return carried(with_earlier_known(estimator) if self.earlier_known else estimator)

    def _of_coefficients(self, estimator: Estimator, scope: AnalystScope) -> Statistic:
        options, name = dict(self.options), self.options["test"].word(TESTS_OF_TERMS, "test")
        hypothesis = hypothesis_for(estimator.labels, options.get("hypothesis"), self.hypothesis, scope.data)
        if "permute" in options and any(hypothesis):
            raise OptionError(
                "permute",
                "permuting makes each effect 0, so it cannot test another 'hypothesis'. Give this method "
                "'hypothesis: 0', and take the effect out of the response in the data, as in y0: y - 2 * z",
            )
        if name != "wald":
            self._refuse(("bootstrap",) if name in _BY_LIKELIHOOD else (), "the wild bootstrap's test is Wald's")
            self._refuse(_OF_ERRORS if name in _BY_LIKELIHOOD else ("se",), "this is not 'test: wald'")
            is_by_rows = not (estimator.models_clusters or options.keys() & {"permute", "bootstrap"})
            if self.setting.clusters_are_units and is_by_rows:
                raise OptionError("test", "this test takes the rows as independent; with 'cluster' use 'test: wald'")
        if name in _BY_LIKELIHOOD:
            return _BY_LIKELIHOOD[name](hypothesis)
        if (reference := options.get("reference")) and reference.text().lower() in WALD_REFERENCES:
            options["reference"] = replace(reference, value=WALD_REFERENCES[reference.text().lower()])
        reader = self._inference_reader(estimator, scope)
        if "se" not in options and (usual := self._usual_error(name, reader)):
            options["se"] = replace(options["test"], value=usual)
        is_hotellings = reference is not None and reference.text().lower() == "hotelling"
        return WaldStatistic(hypothesis, reader.wald(options), is_hotellings)

    def _usual_error(self, name: str, reader: InferenceReader) -> str:
        """Empty for the model's own."""
        if "bootstrap" in self.options:
            if not ("impose_null" in self.options and self.options["impose_null"].flag()):
                raise OptionError("bootstrap", "a test's bootstrap draws under the hypothesis; add 'impose_null: true'")
            self._refuse(("reference", "df"), "the resamples give the p-value")
            return "fisher" if name == "f" else usual_studentizer(reader.scheme(self.options)).name
        self._refuse(("impose_null",), "there is no 'bootstrap'")
        if name == "f" or Gives.RANDOM_INTERCEPT in reader.setting.gives:
            return "fisher"
        return "cr1" if self.setting.clusters_are_units else ""


def _check_permutable(estimator: Estimator, original: Node, column: Node, given: Field) -> None:
    name, parts = given.text(), walk(estimator.variables, lambda node: node is column or node.op == "known")
    if column not in parts:
        raise given.error(f"the statistic does not use '{name}', so permuting it would change nothing")
    for part in parts:
        is_drawn = part.op == "draw" or (part.op == "summary" and part.value.definition.draws)
        if is_drawn and column in walk(part.args):
            raise given.error(f"a step that draws or shuffles uses '{name}', and cannot be repeated for a permutation")
    for fit in fits_behind([estimator.node] if isinstance(estimator, Model) else estimator.nodes):
        if isinstance(fit.value, ModelStep):
            columns = fit.value.columns_of(fit)
            regressors = walk([*columns.columns, columns.offset], lambda node: node is column or node.op == "fit")
            if original in regressors:
                raise given.error(
                    f"another regressor was made from '{name}' under 'data', and would not follow its permutations. "
                    f"Write that regressor in the formula or as a step, as in {name}:x"
                )
