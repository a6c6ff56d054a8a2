"""The chosen model's interval, reported as if the model had not been chosen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverlab import limits
from coverlab.data.sample import Sample
from coverlab.errors import InputError
from coverlab.estimators import contest
from coverlab.estimators.candidates import Candidates
from coverlab.estimators.carrying import Carrier, Curve
from coverlab.estimators.criteria import Criterion
from coverlab.estimators.model import Model
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.inference.base import Analysis, Inference, Records, Setting
from coverlab.inference.options import OptionError
from coverlab.inference.wald import Wald
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.control import play_if
from coverlab_kernels.statistics import intervals, selection, status


@dataclass(frozen=True)
class AfterSelection(Inference):
    criterion: Criterion
    candidates: Candidates
    wald: Wald
    curve: Curve | None = None
    models: tuple[Model, ...] = ()
    """The candidates, each with the model's targets in its own parameters."""

    extra_measures = ("selected", "coverage_if_selected")
    keeps_the_estimates = False

    def settled(self, setting: Setting) -> Self:
        model, candidates = setting.model, self.candidates
        if len(candidates) > limits.CANDIDATES_IN_FULL:
            most = limits.CANDIDATES_IN_FULL
            raise OptionError("candidates", f"an interval after selection takes at most {most:,} candidates")
        responses_differ = (candidates.response, candidates.covariates) != (model.response, model.covariates)
        if responses_differ or any(family != model.family for family in candidates.families):
            problem = "the candidates must have the model's response and family, so that a target keeps its meaning"
            raise OptionError("candidates", problem)
        if model.family.is_partial and not set(candidates.pool) <= set(model.matrix.columns):
            raise OptionError(
                "candidates", "a Cox model's candidates must be made of its own columns; add the others to it"
            )
        try:
            carrier = Carrier(model, candidates, setting.process, self.curve)
            models = tuple(map(carrier.aimed, range(len(candidates))))
        except InputError as error:
            raise OptionError("candidates", error.message) from None
        walds = [self.wald.settled(replace(setting, estimator=one)) for one in models]
        return replace(self, candidates=carrier.candidates, models=models, wald=walds[0])

    @property
    def choices(self) -> Mapping[str, object]:
        candidates = self.candidates
        listed = [list(candidates.labels), candidates.names, [list(map(int, own)) for own in candidates.members]]
        return {"select": self.criterion.identity, "candidates": listed, **self.wald.choices}

    def work(self, setting: Setting) -> float:
        n = setting.process.n
        return 4 + contest.work(self.candidates, [self.criterion], n) / (setting.model.work * n)

    @property
    def has_linear_shortcut(self) -> bool:
        return self.wald.has_linear_shortcut

    def attach(self, analysis: Analysis) -> Records:
        sample, tape, cells = analysis.sample, analysis.sample.tape, analysis.cells()
        choosing = contest.Contest(sample.frame, self.candidates, [self.criterion])
        chosen, selected = choosing.choices[self.criterion.name][selection.CHOSEN, None], tape.values(*cells.shape[1:3])
        no_choice = tape.constant(np.full(cells.shape[:-1], np.nan))
        no_choice[intervals.STATUS] = status.NOT_ESTIMABLE
        tape.call(linalg.copy, no_choice.reshape(-1, tape.width), cells.reshape(-1, tape.width))
        for c, model in enumerate(self.models):
            if tape.eager and chosen[0, 0] != c:  # to record the others would be most of a call's time
                continue
            body = tape.body()
            own = replace(analysis, sample=Sample(sample.process, body))
            fit = choosing.fit(body, [c], np.zeros(1, np.int64))
            own.estimates = ModelEstimates(replace(sample.frame, tape=body), fit, model.targets)
            in_the_model = tape.constant(np.repeat(model.targets.uses(range(model.size)) > 0, len(analysis.levels)))
            for source, into in ((self.wald.attach(own).cells, cells), (in_the_model, selected)):
                body.call(
                    selection.copy_where,
                    value=chosen,
                    wanted=float(c),
                    source=source.reshape(-1, tape.width),
                    out=into.reshape(-1, tape.width),
                )
            tape.call(play_if, chosen, float(c), body)
        return Records(cells, selected)
