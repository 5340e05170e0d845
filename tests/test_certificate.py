import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from skdce import DistributionalCounterfactual as DCE
from skdce import metrics
from skdce._certificate.assessment import Assessment
from skdce.targets import AtLeast, Mean, Quantile, Rate, Scale, Shift

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_limits_and_floors_follow_the_formulas(gaussian, logistic):
    X, dce = gaussian[0][:300], DCE(logistic, 0.8, alpha=0.1, tol=0.1, confidence="dkw", random_state=0)
    outputs = logistic.predict_proba(dce.fit_transform(X))[:, 1]
    result = dce.certificate_
    assert result.trim_y == pytest.approx(np.sqrt(np.log(2 / 0.05) / 600))
    assert result.trim_x == pytest.approx(np.sqrt(np.log(2 / (0.1 / (4 * 64))) / 600))
    assert result.ucl_y == pytest.approx(metrics.wasserstein_ucl(outputs, 0.8, alpha=0.1))
    floor = metrics.sliced_wasserstein_ucl(X / X.std(0), X / X.std(0), alpha=0.1, random_state=5)
    assert result.floor_x == pytest.approx(floor, rel=0.1) and result.floor_y == 0
    assert result.certified is None and result.reason == "" and result.n_samples == 300


def test_no_step_moves_along_a_direction_of_the_certificate(gaussian, logistic):
    fitted = DCE(logistic, 0.8, random_state=0).fit(gaussian[0][:50])._map
    used = np.vstack([step.sliced_plan.directions for step in fitted.flow.iterations])
    assert abs(used @ fitted.question.terms.directions.T).max() < 1 - 1e-6


def test_only_new_rows_are_held_out(gaussian, logistic):
    X = gaussian[0]
    dce = DCE(logistic, 0.8, random_state=0).fit(X[:300])
    assert not dce.certificate_.held_out and dce.certify(X[300:]).held_out
    for seen in (X[:300], X[299::-1], X[:40], X[299:]):
        assert not dce.certify(seen).held_out


def test_new_rows_of_a_coarse_table_are_held_out_though_they_repeat_old_ones(gaussian, logistic):
    X = np.round(gaussian[0])
    dce = DCE(logistic, 0.8, surrogate=None, max_iter=2, random_state=0).fit(X[:600])
    assert dce.certify(X[600:]).held_out and not dce.certify(X[:600]).held_out


def test_too_few_rows_give_infinite_limits_and_a_reason(gaussian, logistic):
    result = DCE(logistic, 0.8, U_x=1e6, confidence="dkw", random_state=0).fit(gaussian[0][:6]).certificate_
    assert result.ucl_x == result.ucl_y == np.inf and result.certified is False
    assert "below the floor" in result.reason and "ucl_y is infinite" in result.reason


def test_a_probability_needs_no_trim_but_the_data_do(gaussian, logistic):
    X = gaussian[0][:300]
    bare, mixed = (
        DCE(logistic, 0.8, trim=trim, confidence="dkw", random_state=0).fit(X).certificate_
        for trim in (0, ("auto", 0))
    )
    assert bare.ucl_x == np.inf and "trim" in bare.reason
    assert mixed.trim_y == 0 and mixed.w2 < mixed.ucl_y < 1 and np.isfinite(mixed.ucl_x)


def test_trimming_hides_no_row():
    X = np.append(np.linspace(0, 1, 198), [np.nan, np.nan])[:, None]
    result = (
        DCE(lambda rows: np.nan_to_num(rows[:, 0], nan=-9), 0.5, U_y=0.01, random_state=0).fit(X).certificate_
    )
    assert not result.reached and result.w2 >= 0.01 * 9.5**2
    assert f"{result.w2:.3g}" in repr(result) and f"{result.trim_y:.1%}" in repr(result)


def test_paired_limits_are_tighter_and_their_cap_is_enforced(gaussian, logistic):
    X = gaussian[0][:55]
    dkw, paired = (DCE(logistic, 0.8, confidence=name, random_state=0).fit(X) for name in ("dkw", "paired"))
    result = paired.certificate_
    assert result.sw2 < result.ucl_x < dkw.certificate_.ucl_x / 3 and result.floor_x == result.trim_x == 0
    np.testing.assert_array_equal(paired.transform(X), dkw.transform(X))
    far = 3 * gaussian[0][55:]
    capped, free = ((((dce.transform(far) - far) / X.std(0)) ** 2).sum(axis=1).max() for dce in (paired, dkw))
    assert capped <= paired._map.flow.cap.size * (1 + 1e-9) < free


@pytest.mark.parametrize("target", [0.8, Rate(at_least=0.8), Mean(at_least=0.7)], ids=repr)
def test_bootstrap_limits_lie_between_the_estimates_and_dkw(gaussian, logistic, target):
    dkw, result = (
        DCE(logistic, target, confidence=name, random_state=0).fit(gaussian[0][:200]).certificate_
        for name in ("dkw", "bootstrap")
    )
    assert result.sw2 <= result.ucl_x < dkw.ucl_x / 3 and result.w2 <= result.ucl_y


@pytest.mark.parametrize("confidence", ["paired", "bootstrap"])
def test_tighter_limits_keep_a_budget_below_the_dkw_floor(gaussian, logistic, confidence):
    result = (
        DCE(logistic, 0.8, U_x=0.05, confidence=confidence, random_state=0)
        .fit(gaussian[0][:100])
        .certificate_
    )
    assert 0.04 < result.ucl_x <= 0.05


@pytest.mark.parametrize(
    ("rule", "alternative"), [(Rate(at_least=0.9), "greater"), (Rate(at_most=0.2), "less")]
)
def test_a_rate_gets_an_exact_binomial_limit(gaussian, logistic, rule, alternative):
    dce, new = DCE(logistic, rule, random_state=0).fit(gaussian[0][:300]), gaussian[0][300:]
    result, above = dce.certify(new), int(logistic.predict(dce.transform(new)).sum())
    interval = stats.binomtest(above, 900, alternative=alternative).proportion_ci(0.975)
    assert result.rate == above / 900
    assert result.rate_limit == pytest.approx(interval.low if alternative == "greater" else interval.high)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.rate = 1


@pytest.mark.parametrize("surrogate", ["auto", None])
@pytest.mark.parametrize("target", [0.8, Rate(at_least=0.7), Mean(at_least=0.6)], ids=repr)
def test_the_cap_follows_the_returned_rows_and_binds_new_ones(gaussian, logistic, target, surrogate):
    X, far = gaussian[0][:100], 3 * gaussian[0][100:400]
    dce = DCE(logistic, target, confidence="paired", surrogate=surrogate, random_state=0)
    Z = dce.fit_transform(X)
    np.testing.assert_array_equal(dce.transform(X), Z)
    fitted, new = (((moves / X.std(0)) ** 2).sum(axis=1).max() for moves in (Z - X, dce.transform(far) - far))
    assert 0 < new <= 1.25 * fitted * (1 + 1e-9)


def total(rows):
    return np.asarray(rows)[:, :2].astype(float).sum(axis=1)


@pytest.fixture(scope="module")
def book():
    return np.random.default_rng(0).normal(size=(6000, 4))


@pytest.mark.parametrize("rows", [300, 6000])
def test_a_fit_says_nothing_of_the_population(book, rows):
    dce = DCE(total, Rate(at_least=0.8, threshold=0), random_state=0).fit(book[:rows])
    for result in (dce.certificate_, dce.certify(book[:200])):
        assert not result.held_out and np.isnan(result.rate_limit)
        assert (
            "population" not in repr(result) and "in-sample" in repr(result) and "`certify`" in repr(result)
        )
    words = " ".join(repr(dce.certify(np.random.default_rng(1).normal(size=(500, 4)))).split())
    assert "in the population" in words and "the model was not trained on them" in words


@pytest.mark.parametrize(
    "disguised",
    [
        lambda X: X.astype(dict.fromkeys("abcd", "float32")),
        lambda X: X.round(6),
        lambda X: X.round(2).sample(frac=0.2, random_state=0),
        lambda X: X.round(1),
        lambda X: X.assign(id=X.id + 1000, ticket=X.ticket.to_numpy()[::-1]),
    ],
)
def test_fitted_rows_are_not_new_in_disguise(book, disguised):
    X = pd.DataFrame(book[:1000], columns=list("abcd")).assign(id=np.arange(1000), ticket=3 * np.arange(1000))
    dce = DCE(lambda rows: rows.a + rows.b, 1.0, max_iter=2, random_state=0).fit(X[:500])
    assert not dce.certify(disguised(X[:500])).held_out and dce.certify(disguised(X[500:])).held_out


@pytest.mark.parametrize(("width", "values"), [(1, None), (2, 3), (4, 4), (3, 30), (30, None)])
def test_new_rows_are_told_from_old_however_often_rows_repeat(width, values):
    rng = np.random.default_rng(0)
    for _ in range(10):
        X = rng.normal(size=(1000, width)) if values is None else rng.integers(values, size=(1000, width))
        dce = DCE(lambda rows: rows[:, 0], AtLeast(-9), surrogate=None).fit(X[:500])
        assert dce.certify(X[500:]).held_out
        assert not dce.certify(np.vstack([X[:500], X[:1] + 99])).held_out


@pytest.mark.parametrize("budget", [{}, {"U_x": 1.0}, {"U_y": 10.0}])
def test_a_run_that_moves_nothing_is_not_certified_and_ranks_last(book, budget):
    stuck, free = (
        DCE(total, Rate(at_least=0.6, threshold=0), immutable=frozen, random_state=0, **budget).fit(
            book[:400]
        )
        for frozen in ([0, 1], [])
    )
    for rows in (book[:400], book[400:430], book[400:2000]):
        result = stuck.certify(rows)
        assert result.rate < 0.6 and not result.reached and not result.certified
        assert stuck.score(rows) < 0.5 < free.score(rows)


def test_a_certificate_equals_its_pickle(book):
    certificate = DCE(total, Rate(at_least=0.6, threshold=0), random_state=0).fit(book[:400]).certificate_
    assert np.isnan(certificate.rate_limit)
    assert len({certificate, pickle.loads(pickle.dumps(certificate))}) == 1
    assert certificate != dataclasses.replace(certificate, rate_limit=0.5)


@pytest.mark.parametrize(
    "target",
    [
        Rate(at_least=0.8, threshold=0),
        Quantile(0.3, at_most=-1),
        Mean(at_least=0.5),
        1.0,
        Scale(0.5),
        AtLeast(-1),
        stats.norm(1),
    ],
    ids=lambda target: type(target).__name__,
)
def test_new_rows_may_miss_by_sampling_error_but_by_no_more(book, target):
    dce = DCE(total, target, U_x=10.0, random_state=0).fit(book[:1000])
    results = [dce.certify(rows) for rows in np.split(book[1000:], 10)]
    assert sum(result.reached and result.certified for result in results) >= 9
    harder = book[1000:3000] * [6, 6, 1, 1] + [9 if isinstance(target, Quantile) else -3, 0, 0, 0]
    assert not dce.certify(harder).reached and dce.certify(harder).certified is False


@pytest.mark.parametrize("confidence", ["auto", "dkw", "bootstrap"])
@pytest.mark.parametrize(
    "target", [Rate(at_least=0.02, threshold=9), Quantile(0.01, at_least=-2), AtLeast(-3)], ids=repr
)
def test_a_goal_in_the_tail_gets_no_limit_of_zero(book, target, confidence):
    dce = DCE(total, target, U_y=1e-9, confidence=confidence, immutable=[0, 1], random_state=0)
    result = dce.fit(book[:500]).certify(book[500:1000])
    assert result.ucl_y >= result.w2 > 0 and result.certified is False


def test_the_bootstrap_resamples_as_often_as_alpha_needs(book):
    dce = DCE(total, 1.0, confidence="bootstrap", n_projections=2, random_state=0)
    limits = [dce.set_params(alpha=alpha).fit(book[:60]).certificate_.ucl_x for alpha in (0.05, 0.01, 0.001)]
    assert limits[0] < limits[1] < limits[2]
    with pytest.raises(ValueError, match="too many resamples"):
        dce.set_params(alpha=1e-4).fit(book[:60])


def test_the_default_takes_the_lesser_limit_on_the_data(book):
    def certify(target, confidence):
        dce = DCE(lambda rows: np.sin(rows[:, 0]) + rows[:, 1], target, confidence=confidence, random_state=0)
        return dce.fit(book[:3000]).certify(book[3000:])

    auto, paired, dkw = (certify(Shift(0.2), name) for name in ("auto", "paired", "dkw"))
    assert auto.confidence == "paired" and paired.ucl_x < auto.ucl_x < 1.05 * paired.ucl_x < dkw.ucl_x / 10
    assert auto.confidence_y == "bounded mean" and auto.ucl_y < auto.w2_start / 100 < dkw.ucl_y

    # Here the tails move most, and DKW leaves them out.
    X = book[:, :1]
    swapped = DCE(lambda rows: rows[:, 0], Scale(0.0), trim=0.45, random_state=0).fit(X).certificate_
    assert swapped.confidence == "dkw" and swapped.trim_x == 0.45 and swapped.ucl_x < swapped.sw2


def test_by_default_no_far_row_is_held_back_unless_the_distance_has_a_budget(book):
    far = book[500:600] - 3
    free, bounded = (
        DCE(total, AtLeast(0), bounds=None, U_x=U, random_state=0).fit(book[:500]) for U in (None, 9)
    )
    assert total(free.transform(far)).min() >= 0 > total(bounded.transform(far)).min()
    assert free.certify(far).trim_x > 0.1 and bounded.certify(far).trim_x == 0
    assert free.certify(far).ucl_x >= free.certify(far).sw2


def test_a_quantile_gets_the_limit_of_an_order_statistic(book):
    dce = DCE(total, Quantile(0.25, at_least=-0.5), random_state=0).fit(book[:300])
    outputs, result = total(dce.transform(book[300:900])), dce.certify(book[300:900])
    interval = stats.quantile_test(outputs, p=0.25, alternative="greater").confidence_interval(0.975)
    assert result.statistic == np.quantile(outputs, 0.25) and result.statistic_limit == interval.low


@pytest.mark.parametrize(("rule", "bound"), [("at_least", 0.5), ("at_most", -0.5)])
def test_a_means_limit_on_w2_is_the_squared_shortfall_of_its_own_limit(book, rule, bound):
    result = DCE(total, Mean(**{rule: bound}), random_state=0).fit(book[:300]).certify(book[300:900])
    assert 0 < result.statistic_limit / bound < 1
    assert result.ucl_y == pytest.approx((bound - result.statistic_limit) ** 2)


@pytest.mark.parametrize("confidence", ["auto", "dkw"])
@pytest.mark.parametrize("side", ["at_least", "at_most"])
def test_a_rate_with_no_budget_to_spare_is_aimed_just_inside(gaussian, logistic, side, confidence):
    rule = Rate(**{side: 0.8 if side == "at_least" else 0.2})
    result = (
        DCE(logistic, rule, U_y=0, confidence=confidence, random_state=0).fit(gaussian[0][:400]).certificate_
    )
    enough = next(k for k in range(320, 400) if stats.binomtest(k, 400, 0.8, "greater").pvalue <= 0.025)
    assert result.certified and result.ucl_y == 0
    assert result.rate == (enough if side == "at_least" else 400 - enough) / 400


@pytest.mark.parametrize(
    "rule", [Mean(at_least=0.5), Mean(at_most=0.2), Quantile(0.5, at_least=0.5)], ids=repr
)
@pytest.mark.parametrize("rows", [400, 6000])
def test_other_rules_hold_with_confidence_too(book, rule, rows):
    result = DCE(total, rule, U_y=0, random_state=0).fit(book[:rows]).certificate_
    bound, side = (rule.at_most, -1) if rule.at_least is None else (rule.at_least, 1)
    assert result.certified and side * (result.statistic_limit - bound) >= 0
    assert result.sw2 == 0 or side * (result.statistic_limit - bound) < 0.02


def test_a_rule_that_holds_without_confidence_is_reached_but_not_certified(book):
    dce = DCE(total, Rate(at_least=0.8, threshold=0), U_y=0, random_state=0).fit(book[:4000])
    result = dce.certify(book[4000:4050])
    assert result.reached and result.certified is False and "does not hold with confidence" in result.reason
    with pytest.raises(ValueError, match="`U_y=0` asks"):
        dce.set_params(target=1.0).fit(book[:50])


def test_the_printout_opens_in_the_targets_units(book):
    dce = DCE(total, Rate(at_least=0.8, threshold=0.25), random_state=0).fit(book[:400])
    result = dce.certify(book[400:1400])
    words, table = " ".join(repr(result).split()).split("Limits from 1,000 held-out rows")
    assert "share of outputs above 0.25 be at least 80%" in words and "data SW2" in table
    for share in (result.statistic_start, result.rate, result.rate_limit):
        assert f"{100 * share:.3g}%" in words
    assert f"moved by {result.sw2**0.5:.2g} standard deviations" in words


def test_the_distance_is_in_standard_deviations_whatever_the_units(book):
    small, large = (
        DCE(lambda rows, unit=unit: total(rows) / unit, Shift(1.0), scale=None, bounds=None, random_state=0)
        .fit(unit * book[:400])
        .certify(unit * book[400:800])
        for unit in (1, 100)
    )
    assert large.sw2 == pytest.approx(1e4 * small.sw2, rel=0.01)
    assert large.distance == pytest.approx(0.5 / 2**0.5, rel=0.1)  # half of the columns move by a half
    assert f"moved by {large.distance:.2g} standard deviations" in " ".join(repr(large).split())
    assert "each at 97.5% confidence" in repr(large)


@pytest.mark.parametrize("weight", [None, 0])
def test_no_probability_falls_further_short_than_the_end_of_its_range(gaussian, logistic, weight):
    X = abs(gaussian[0][:100])
    for rule, widest in [("at_least", 0.3), ("at_most", 0.7)]:
        target = Rate(**{rule: float(rule == "at_least")}, threshold=0.3, weight=weight)
        result = DCE(logistic, target, random_state=0).fit(X[:50]).certify(X[50:52])
        assert widest**2 / 2 < result.ucl_y <= widest**2


def test_a_limit_does_not_depend_on_how_many_resamples_fit_in_memory(book, monkeypatch):
    dce = DCE(total, 1.0, confidence="bootstrap", random_state=0).fit(book[:200])
    whole = dce.certify(book[200:400])
    monkeypatch.setattr("skdce._certificate.limits.resampling._CELLS", 200 * 7)
    assert dce.certify(book[200:400]).ucl_y == pytest.approx(whole.ucl_y, rel=1e-12)


def test_progress_is_the_share_of_the_gap_that_is_gone(book):
    posed = DCE(total, Shift(2.0), random_state=0)._pose(book[:100], None)
    halfway = Assessment(posed.baseline, lambda: posed.table.matrix, posed.outputs + 1)
    assert halfway.progress == pytest.approx(0.5)
