"""The chosen model's interval, reported as if the model had not been chosen."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from coverlab import limits
from coverlab.data.sample import Sample
from coverlab.errors import at
from coverlab.estimators import criteria
from coverlab.estimators.carrying import Carrier, Curve
from coverlab.estimators.estimates import ModelEstimates
from coverlab.estimators.listing import as_listed, read_candidates
from coverlab.experiment.document import Field
from coverlab.experiment.grid import points
from coverlab.expressions.graph import total
from coverlab.expressions.syntax import Syntax
from coverlab.formulas.locations import Locations
from coverlab.inference.base import Analysis, Limits, Method, Setting
from coverlab.inference.wald import Wald
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.control import play_if
from coverlab_kernels.statistics import intervals, selection, status


class AfterSelection(Method):
    OPTIONS = ("candidates", "se", *Wald.OPTIONS)
    WHOLE = ("candidates",)
    extra = "coverage_if_selected"

    def __init__(self, options: Mapping[str, Field], setting: Setting) -> None:
        asked, keys = options["select"], setting.experiment.keys if setting.experiment else {}
        model, given = setting.model(asked, "'select'"), options.get("candidates") or keys.get("candidates")
        if given is None:
            raise asked.error("'select' needs 'candidates'")
        self.candidates = read_candidates(given, setting.family, setting.scope, setting.process, setting.scenario)
        if len(self.candidates) > limits.CANDIDATES_IN_FULL:
            raise given.error(f"an interval after selection takes at most {limits.CANDIDATES_IN_FULL:,} candidates")
        if self.candidates.response is not model.response or any(
            family != model.family for family, _, _ in self.candidates.groups
        ):
            raise given.error(
                "the candidates must have the model's response and family, so that a target keeps its meaning"
            )
        self.criterion = criteria.read_criterion(asked, self.candidates)
        curve = _curve(keys["curve"], given, setting) if "curve" in keys else None
        with at(given.place):
            carrier = Carrier(model, self.candidates, setting.process, curve)
            self.candidates = carrier.candidates
            self.models = [carrier.aimed(c) for c in range(len(self.candidates))]
        wald = {"se": Field("fisher" if model.family.has_expected else "observed", asked.place)} | dict(options)
        self.walds = [Wald(wald, replace(setting, estimand=one)) for one in self.models]
        self.work = 4 + criteria.work(self.candidates, [self.criterion], setting.process.n) / (
            model.work * setting.process.n
        )

    def attach(self, analysis: Analysis) -> Limits:
        sample, tape, cells = analysis.sample, analysis.sample.tape, analysis.cells()
        contest = criteria.Contest(sample, self.candidates, [self.criterion])
        choice, kept = contest.choices[self.criterion], tape.values(*cells.shape[1:3])
        chosen, width = choice[selection.CHOSEN, None], tape.width
        none = tape.constant(np.full(cells.shape[:-1], np.nan))
        none[intervals.STATUS] = status.NOT_ESTIMABLE
        tape.call(linalg.copy, none.reshape(-1, width), cells.reshape(-1, width))
        for c, model in enumerate(self.models):
            body = tape.body()
            own = replace(analysis, sample=Sample(sample.process, body))
            own.estimates = ModelEstimates(contest.fit(body, [c], np.zeros(1, np.int64)), model.targets)
            present = tape.constant(np.repeat(model.targets.uses(range(model.size)) > 0, len(analysis.levels)))
            for source, into in ((self.walds[c].attach(own).cells, cells), (present, kept)):
                body.call(
                    selection.copy_where,
                    value=chosen,
                    wanted=float(c),
                    source=source.reshape(-1, width),
                    out=into.reshape(-1, width),
                )
            tape.call(play_if, chosen, float(c), body)
        return Limits(cells, kept)


def _curve(given: Field, candidates: Field, setting: Setting) -> Curve:
    places = Locations(points(given.mapping(), setting.scope), setting.scope)
    scope, scenario = places.named(setting.scope), setting.scenario
    named = as_listed(scenario.choose(candidates), setting.family, scope, setting.process, scenario)
    return Curve(places, named, total(scope.column(Syntax("name", name, source=name)) for name in places.columns))
