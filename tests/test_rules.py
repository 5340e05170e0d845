import re

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from test_explanation_cases import approval, fitted, loan_explainer, loans

from skdce import DistributionalCounterfactual, refits
from skdce._table.words import Wording
from skdce.explanation._counterfactual.actions import amount_text
from skdce.explanation._counterfactual.rules.conditions import Condition, candidate_tests
from skdce.targets import Mean, Rate, Scale, Shift


@pytest.fixture(scope="module")
def explanation():
    return loan_explainer().explain(loans())


def changed_cells(a, b):
    return pd.DataFrame((a.to_numpy() != b.to_numpy()) & a.notna().to_numpy(), columns=a.columns)


@pytest.mark.parametrize("method", ["rules", "direction"])
def test_coverage_is_what_the_model_says_of_the_applied_table(explanation, method):
    found, table = getattr(explanation, method)(), loans()
    refused, applied = approval(table) <= 0.5, found.apply()
    assert found.rows == refused.sum()
    assert found.coverage == pytest.approx(np.mean(approval(applied)[refused] > 0.5))
    assert found.coverage > 0.8
    pd.testing.assert_frame_equal(applied[~refused], table[~refused])
    assert (applied.dtypes == table.dtypes).all()


@pytest.mark.parametrize("method", ["rules", "direction"])
def test_they_carry_over_to_new_rows(explanation, method):
    found, table = getattr(explanation, method)(), loans(seed=1)
    assert np.mean(approval(found.apply(table))[approval(table) <= 0.5] > 0.5) > 0.6
    pd.testing.assert_frame_equal(table, loans(seed=1))
    with pytest.raises(ValueError, match="'income'"):
        found.apply(table.drop(columns="income"))


@pytest.mark.parametrize(("most", "width"), [(8, 4), (3, 2), (1, 1)])
def test_rules_stay_within_their_size(explanation, most, width):
    rules = explanation.rules(max_rules=most, max_columns=width)
    assert 1 <= len(rules) == len(rules.to_frame()) <= most
    assert max(len(rule.columns) for rule in rules) <= width
    assert changed_cells(loans(), rules.apply()).sum(axis=1).max() <= width
    assert sum(rule.rows * rule.success for rule in rules) == pytest.approx(rules.rows * rules.coverage)


def test_no_condition_tests_a_column_that_the_rules_are_blind_to(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=600), "b": rng.normal(size=600), "sex": ["f", "m"] * 300})

    def model(rows):  # each sex has a lever of its own
        return 1 / (1 + np.exp(-np.where(rows.sex == "f", rows.a, rows.b)))

    explanation = fitted(model, Rate(at_least=0.8), table, immutable=["sex"]).explain(table)
    assert "sex" in str(explanation.rules())
    blind = explanation.rules(blind_to=["sex"])
    assert len(blind) and "sex" not in str(blind)
    explanation.to_html(tmp_path / "report.html", rules=blind)
    assert not re.search("sex is [fm]", (tmp_path / "report.html").read_text())
    with pytest.raises(ValueError, match=r"`blind_to`.*'race'"):
        explanation.rules(blind_to="race")


def test_a_reader_who_follows_the_words_gets_the_same_table():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)) * [1, 100, 0.01], columns=list("abc"))

    def model(rows):
        return 1 / (1 + np.exp(1 - rows.to_numpy() @ [1, -0.01, 100]))

    rules = fitted(model, 1.0, table, bounds=None).explain(table).rules()
    expected, open_ = table.copy(), model(table) <= 0.5
    for rule in rules:
        condition = rule.condition.replace("≤", "<=").replace(",", "").replace("the output", "y")
        rows, after = open_ & table.assign(y=model(table)).eval(condition or "a == a"), table.copy()
        for verb, column, how, amount in re.findall(
            r"(raise|cut|cap) (\w) (by|to|at) ([\d.e-]+)", rule.action
        ):
            if how == "by":
                after[column] += float(amount) * (1 if verb == "raise" else -1)
            else:
                after[column] = after[column].clip(**{"lower" if how == "to" else "upper": float(amount)})
        rows &= (after != table).any(axis=1)
        assert rows.sum() == rule.rows
        expected[rows], open_ = after[rows], open_ & ~rows
    assert len(rules) > 1
    assert rules.success == "the output is above 0.5"
    pd.testing.assert_frame_equal(rules.apply(), expected, check_exact=True)


@pytest.mark.parametrize("method", ["rules", "direction"])
def test_every_constraint_holds(method):
    def valid(rows):
        return (rows["income"] < 5) | (rows["months"] > 20)

    table = loans()
    table = table[valid(table)]
    limits = {"immutable": ["housing"], "direction": {"months": "decrease"}, "bounds": {"income": "30%"}}
    explainer = fitted(approval, 1.0, table, max_changes=2, valid=valid, **limits)
    applied = getattr(explainer.explain(table), method)().apply()
    cells = changed_cells(table, applied)
    assert cells.sum(axis=1).max() == 2
    assert not cells[["housing", "loan_id", "opened"]].to_numpy().any()
    assert valid(applied).all()
    assert (applied["months"] <= table["months"]).all()
    assert applied["months"].min() >= table["months"].min()
    assert (applied["income"] <= 1.3 * table["income"] + 1e-12).all()
    assert (applied["savings"].isna() == table["savings"].isna()).all()


def test_less_coverage_costs_less(explanation):
    few, many = explanation.rules(coverage=0.4), explanation.rules(coverage=0.95)
    assert 0.35 < few.coverage < many.coverage
    assert few.cost < many.cost / 2


def test_a_threshold_replaces_the_targets(explanation):
    rules = explanation.rules(threshold=0.7, coverage=0.8)
    short = approval(loans()) <= 0.7
    assert rules.coverage == pytest.approx(np.mean(approval(rules.apply())[short] > 0.7))
    assert rules.coverage > 0.7


def test_a_large_table_is_tuned_on_a_sample_and_measured_on_all():
    table = loans(6_000, seed=2)
    rules = loan_explainer().explain(table).rules(coverage=0.8)
    assert rules.rows == np.sum(approval(table) <= 0.5)
    assert 0.75 < rules.coverage < 0.9


def test_direction_of_a_linear_model_is_its_gradient():
    X, weights = np.random.default_rng(0).normal(size=(200, 3)), np.array([3.0, -2.0, 1.0])
    explainer = fitted(lambda x: x @ weights, Rate(at_least=1.0, threshold=0.0), X, bounds=None, scale=None)
    direction = explainer.explain(X).direction()
    step = direction.steps["change"].reindex(range(3), fill_value=0.0).to_numpy()
    assert step @ weights / np.linalg.norm(step) / np.linalg.norm(weights) > 0.95
    moves = direction.apply() - X
    np.testing.assert_allclose(np.cross(moves, step), 0, atol=1e-9)


def test_the_curve_is_what_applying_gives(explanation):
    direction, refused = explanation.direction(), approval(loans()) <= 0.5
    assert direction.curve["coverage"].is_monotonic_increasing
    length = direction.curve.index[len(direction.curve) // 2]
    approved = approval(direction.apply(max_length=length))[refused] > 0.5
    assert direction.curve["coverage"][length] == pytest.approx(approved.mean())
    assert len(explanation.direction(max_columns=1).steps) == 1


def test_a_jax_model_sees_one_shape():
    import jax.numpy as jnp

    shapes = set()

    def model(rows):
        shapes.add(rows.shape)
        return jnp.tanh(rows @ jnp.array([1.0, -1.0]))

    X = np.random.default_rng(0).normal(size=(50, 2))
    explanation = fitted(model, Rate(at_least=0.9, threshold=0.0), X, surrogate="auto").explain(X)
    shapes.clear()
    explanation.summary(), explanation.rules(), explanation.direction()
    assert len(shapes) == 1


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        (Condition(0, 0.0, 1.0), "x is b"),
        (Condition(0, excluded=(0.0,), missing=True), "x is not a"),
        (Condition(0, excluded=(0.0,)), "x is neither a nor missing"),
        (Condition(0, excluded=(0.0, 1.0, 2.0), missing=True), "x is d or missing"),
        (Condition(0, high=-np.inf, missing=True), "x is missing"),
        (Condition(0), "x is not missing"),
    ],
)
def test_conditions_on_levels_read_well(condition, words):
    assert condition.text(Wording("x", (0, 1, 2, 3), tuple("abcd"), False), gaps=True) == words


@pytest.mark.parametrize(
    "options", [{"max_rules": 0}, {"max_columns": 1.5}, {"coverage": 2}, {"threshold": "high"}], ids=str
)
def test_bad_options_are_named(explanation, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        explanation.rules(**options)


def test_coverage_needs_a_threshold():
    with pytest.raises(ValueError, match="threshold"):
        fitted(approval, Shift(0.1), loans(), max_iter=2).explain(loans()).rules(coverage=0.5)


def test_an_amount_that_bounds_cut_short_says_so():
    assert amount_text(Wording("income"), 50.0, np.array([0, 50, 50, 20])) == "raise income by 50"
    words = amount_text(Wording("income"), -50.0, np.array([0, 0, 10, 16, 50]))
    assert words == "cut income as far as allowed (typically by 16, at most 50)"


def test_where_few_rows_can_succeed_a_rule_picks_those_out():
    X = pd.DataFrame({"income": np.geomspace(10, 1000, 200)})
    rules = (
        fitted(lambda rows: np.log(rows.income), Shift(0.3), X, bounds="20%")
        .explain(X)
        .rules(max_rules=1, threshold=np.log(100))
    )
    assert rules[0].success > 0.5 and rules.coverage > 0.06


@pytest.mark.parametrize(
    "target, statistic",
    [
        (Rate(at_least=Shift(0.15)), lambda y, X: np.mean(y > 0.5)),
        (Mean(at_least=Shift(0.15)), lambda y, X: y.mean()),
        (Rate(at_least=Shift(0.15), weight="income"), lambda y, X: np.average(y > 0.5, weights=X.income)),
    ],
    ids=["rate", "mean", "weighted"],
)
def test_rules_deliver_the_asked_gain_on_new_rows(target, statistic):
    X, new = loans(2_000, seed=3), loans(8_000, seed=4)
    rules = fitted(approval, target, X, immutable=["sex"]).explain(X).rules()
    gain = statistic(approval(rules.apply(new)), new) - statistic(approval(new), new)
    assert 0.85 <= gain / 0.15 <= 1.3 and rules.enough and rules.held_out == 500
    assert rules.delivered == pytest.approx(sum(rule.effect for rule in rules) / 0.15, rel=0.05)
    assert all(rule.effect > 0 for rule in rules) and 0.7 < rules.relative_cost < 4
    assert all(
        words in " ".join(repr(rules).split())
        for words in ("500 rows held out", "The counterfactual changes")
    )


def test_a_cliff_gets_a_cap_and_touches_only_the_rows_beyond_it():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"calls": rng.poisson(1.8, 1200), "charge": rng.normal(30, 5, 1200).round(2)})

    def churn(rows):
        return 0.05 + 0.5 * (rows.calls > 3) + rows.charge / 1e4

    whole = -0.5 * (X.calls > 3).mean()
    dce = fitted(churn, Mean(at_most=Shift(0.9 * whole)), X, prices={"calls": 30, "charge": 12})
    rules = dce.explain(X).rules()
    Z = rules.apply()
    assert [rule.action for rule in rules] == ["cap calls at 3"] and Z[X.calls <= 3].equals(X[X.calls <= 3])
    assert rules[0].rows * rules[0].cost == pytest.approx(30 * (X.calls - Z.calls).sum())


def test_where_no_few_rules_can_do_it_they_say_so():
    """Each row needs a value of its own."""
    X = pd.DataFrame(np.random.default_rng(0).uniform(0, 1, (400, 2)), columns=["a", "key"])

    def model(rows):
        return -abs(rows.a - (97 * rows.key) % 1)

    dce = fitted(model, Rate(at_least=0.9, threshold=-0.01), X, immutable=["key"])
    rules = dce.explain(X).rules()
    assert dce.certificate_.rate > 0.8 and not rules.enough and repr(rules).startswith("No few rules")
    assert all(rule.success >= 0.1 for rule in rules)


def test_rules_keep_to_a_budget():
    X = loans(800)
    dce = fitted(approval, Mean(at_least=Scale(1.5)), X, prices={"months": 1, "income": 20}, budget=2_000)
    rules = dce.explain(X).rules()
    assert 1_400 < sum(rule.rows * rule.cost for rule in rules) < 2_200 and "and the budget" in " ".join(
        repr(rules).split()
    )


def test_with_other_models_rules_are_tuned_on_all(gaussian):
    model = HistGradientBoostingClassifier(max_iter=25).fit(*gaussian)
    others, (X, new) = (
        refits(model, *gaussian, n=3, random_state=0),
        np.random.default_rng(2).normal(size=(2, 1_200, 4)),
    )
    dce = DistributionalCounterfactual(model, Rate(at_least=Shift(0.15)), robust_to=others, random_state=0)
    Z = dce.fit(X).explain(X).rules().apply(new)
    assert all(own.predict(Z).mean() - own.predict(new).mean() > 0.85 * 0.15 for own in (model, *others))


def test_the_direction_is_stated_at_a_length_that_helps_half(explanation):
    direction, refused = explanation.direction(), approval(loans()) <= 0.5
    assert 0.45 < np.mean(approval(direction.apply(max_length=1))[refused] > 0.5) / direction.coverage < 0.7
    assert re.fullmatch(r"cut months by \d+", direction.steps.action["months"])


def test_a_threshold_between_a_few_values_is_round():
    table = pd.DataFrame({"a": np.repeat([-np.pi, np.e], 20), "b": np.linspace(-1, 1, 40)})
    pairs = fitted(lambda rows: rows.b, Shift(0.1), table, step={"a": None}).explain(table)._pairs
    tests = candidate_tests(pairs, np.arange(40), np.arange(2), [])
    assert {own.high for own in tests if own.variable == 0} == {-3.0, np.inf}


def test_a_condition_can_single_out_each_level(explanation):
    pairs, rows = explanation._pairs, np.arange(len(loans()))
    tests = candidate_tests(pairs, rows, np.arange(len(pairs.before)), [])
    j = max(np.flatnonzero(pairs.schema.mask("nominal")), key=lambda j: len(pairs.schema.variables[j].levels))
    groups = {own.holds(pairs.before).tobytes() for own in tests if own.variable == j}
    assert len(levels := pairs.schema.variables[j].levels) > 2
    assert all((pairs.before[j] == code).tobytes() in groups for code in range(len(levels)))
