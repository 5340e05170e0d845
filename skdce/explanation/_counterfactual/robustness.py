"""How much of a counterfactual's gain other models see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..._certificate.sentences import subject
from ..._fitting.asking import about, ask, check_alike, checked_models
from ..._fitting.question import Question
from ..._goals.goal import Goal, Rule
from ..._goals.threshold import QuantileGoal, RateGoal
from ..._table.words import counted, number, percent
from .._core.html import Printed, paragraph, table_html, text
from .._core.pairs import Pairs
from .._plots.robustness import RobustnessDisplay

_NEAR = 0.1  # of the outputs' standard deviation: about what retraining moves an output by
_MAIN_SHARE = 0.05  # of all effects: a column with less is not named for changing its sign
_SHOWN_COLUMNS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Robustness(Printed):
    """A counterfactual under other models. It comes from `Explanation.robustness`.

    Attributes
    ----------
    models : DataFrame
        A row for the estimator, and one for each model by its place in the list. `before` and `after` are
        the target's statistic, and `kept` is the share of the estimator's gain. `in_fit` marks those that
        the counterfactual was made for.
    columns : DataFrame
        For each changed column: its `effect` on the estimator's mean output, the `lowest` and `highest`
        under the models, the share of those with the `same_sign`, and whether it `keeps_sign` under all.
    statistic : str
        What `before` and `after` measure.
    """

    models: pd.DataFrame
    columns: pd.DataFrame
    statistic: str
    _is_rate: bool

    @property
    def kept(self) -> float:
        """The mean over the models."""
        return float(self.models["kept"].iloc[1:].mean())

    def plot(self, ax: Any = None) -> RobustnessDisplay:
        """Each model's gain, and each column's effects."""
        return RobustnessDisplay.from_robustness(self, ax=ax)

    def _lines(self) -> list[str]:
        own, others = self.models.iloc[0], self.models.iloc[1:]
        shown = percent if self._is_rate else number
        least, most = map(percent, (others.kept.min(), others.kept.max()))
        sizes = self.columns["effect"].abs()
        fickle = self.columns.index[~self.columns["keeps_sign"] & (sizes >= _MAIN_SHARE * sizes.sum())]
        lines = [
            f"Robustness: {counted(len(others), 'other model')} keep{'s' * (len(others) == 1)} "
            f"{percent(self.kept)} of the gain, from {least} to {most}",
            f"Under the estimator, {self.statistic} goes from {shown(own.before)} to {shown(own.after)}. "
            f"Under the others it goes from {shown(others.before.mean())} to {shown(others.after.mean())}.",
            f"The effect changes its sign for {', '.join(fickle)}."
            if len(fickle)
            else "Every main column's effect keeps its sign.",
        ]
        if np.isnan(self.kept):
            lines[0] = "Robustness: the estimator gains nothing, so there is nothing to keep"
        if count := int(others.in_fit.sum()):
            which = "These models" if count == len(others) else f"{count} of these models"
            lines.append(f"{which} took part in the fit, so this flatters it. Others would be a fair test.")
        return lines

    def _html(self) -> str:
        headline, *facts = self._lines()
        names = {"before": "rate_before", "after": "rate_after"} if self._is_rate else {}
        return (
            f"<p><strong>{text(headline)}</strong></p>"
            + "".join(map(paragraph, facts))
            + table_html(self.models.rename(columns=names))
            + paragraph("Each column's net effect on the mean output, and its range under the other models:")
            + table_html(self.columns, _SHOWN_COLUMNS)
        )


def robustness(
    question: Question,
    fitted: np.ndarray,
    pairs: Pairs,
    settings: dict[str, Any],
    models: Any,
    effects: Callable[[Pairs], np.ndarray],
) -> Robustness:
    """`fitted` has the factual outputs of the models that took part in the fit."""
    if not (models := checked_models(models, "models")):
        raise ValueError("`models` is empty. See `skdce.refits`.")
    weights = question.weights(pairs.table)
    goal, compared = question.goal(pairs.outputs_before, weights), [(question, pairs)]
    for place, model in enumerate(models):
        with about(f"models[{place}]"):
            other, before = ask(
                settings,
                model,
                question.target,
                pairs.table,
                question.terms,
                by_predictions=question.response.reading == "label",
            )
            check_alike(question, other)
            after = other.response.on(pairs.table, pairs.after)
        compared.append(
            (other, replace(pairs, response=other.response, outputs_before=before, outputs_after=after))
        )

    table = pd.DataFrame(
        [
            [
                asked.goal(own.outputs_before, weights).statistic(y, weights)
                for y in (own.outputs_before, own.outputs_after)
            ]
            for asked, own in compared
        ],
        index=pd.Index(["estimator", *range(len(models))], name="model"),
        columns=["before", "after"],
    )
    # A model is known by its answers, which a copy of it shares.
    in_fit = [any(np.allclose(own.outputs_before, y, 1e-9, 0) for y in fitted) for _, own in compared]
    gains = table["after"] - table["before"]
    table = table.assign(kept=gains / (gains.iloc[0] or np.nan), in_fit=in_fit)

    own, *others = (effects(own) for _, own in compared)
    same = np.mean(np.sign(others) == np.sign(own), axis=0)
    columns = pd.DataFrame(
        {
            "effect": own,
            "lowest": np.min(others, axis=0),
            "highest": np.max(others, axis=0),
            "same_sign": same,
        },
        index=pd.Index([wording.name for wording in pairs.wordings], name="column"),
    ).assign(keeps_sign=same == 1)[pairs.changed.any(axis=1)]
    statistic = (
        subject(goal).removesuffix(",")
        if isinstance(goal, Rule)
        else "the gap to the target (root mean square)"
    )
    ranked = columns.sort_values("effect", key=abs, ascending=False, kind="stable")
    return Robustness(table, ranked, statistic, isinstance(goal, RateGoal))


def caveat(goal: Goal, pairs: Pairs) -> str:
    """For a counterfactual that was made for one model."""
    words = "This holds for this fit of the model"
    if isinstance(goal, QuantileGoal):
        gained = goal.crossed(pairs.outputs_after) & ~goal.crossed(pairs.outputs_before)
        if gained.any():
            near = float(f"{_NEAR * pairs.outputs_before.std():.1g}")
            share = np.mean(abs(pairs.outputs_after[gained] - goal.value) <= near)
            words += f", and {percent(share)} of the gain is within {number(near)} of the threshold"
    return f"{words}: see `robustness`"
