"""Tables that are larger than the sample on which relations are proposed, and than one block of rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from skdce import DistributionalCounterfactual as DCE
from skdce._fitting.mapping import Counterfactual
from skdce._models.decisions import follows_decisions
from skdce._models.response import Response
from skdce._support.settings import own_settings
from skdce._table.describing import relations_frame
from skdce._table.relations import finding
from skdce.targets import Rate

ROW_COUNT = 30_000
UNSAMPLED = np.random.default_rng(0).permutation(ROW_COUNT)[finding._SAMPLE_ROWS :]


def build_problem(X, model=lambda rows: np.zeros(len(rows)), target=1.0, **parameters):
    with own_settings():
        return DCE(model, target, surrogate=None, random_state=0, **parameters)._pose(X, None)


def build_related_table(exception_count):
    """A sum, an order and an implication, each broken in `exception_count` rows that the sample lacks."""
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)).round(3), columns=["a", "b", "low"])
    X["total"], X["high"] = X.a + X.b, X.low + rng.exponential(size=ROW_COUNT) + 0.01
    X["plan"] = rng.choice(["none", "basic", "full"], ROW_COUNT)
    X["messages"] = np.where(X.plan == "none", 0, rng.uniform(1, 50, ROW_COUNT))
    broken = UNSAMPLED[X.plan.to_numpy()[UNSAMPLED] == "none"][:exception_count]
    X.loc[broken, "total"] += np.resize([1, -1], exception_count)
    X.loc[broken, "high"] = X.low[broken] - 1
    X.loc[broken, "messages"] = 5.0
    return X


def test_exceptions_are_counted_on_the_whole_table():
    relations = relations_frame(build_problem(build_related_table(7)).table.schema)
    for kind in ("sum", "order", "implication"):
        assert 7 in relations.exceptions[relations.kind == kind].tolist()


def test_a_relation_that_only_the_sample_keeps_is_dropped():
    text = relations_frame(build_problem(build_related_table(100)).table.schema).to_string()
    assert "total" not in text and "high" not in text and "then messages is 0" not in text


def test_a_level_outside_the_sample_has_its_rule_and_its_exit(monkeypatch):
    city = np.random.default_rng(2).integers(20, size=ROW_COUNT)
    city[UNSAMPLED[:2]] = 99
    X = pd.DataFrame({"city": [f"c{code}" for code in city], "state": [f"s{code // 5}" for code in city]})
    sampled = build_problem(X).table.schema
    monkeypatch.setattr(finding, "_SAMPLE_ROWS", ROW_COUNT)
    pd.testing.assert_frame_equal(relations_frame(sampled), relations_frame(build_problem(X).table.schema))
    assert "city determines state" in relations_frame(sampled).to_string()
    implications = sampled.relations.others[1]
    city_code, state_code = (
        float(v.levels.index(name)) for v, name in zip(sampled.variables, ("c99", "s19"))
    )
    pair = np.flatnonzero(implications.cause == 0)
    assert implications.rules.exact(pair, np.array([city_code])) == state_code
    assert implications.exits.exact(pair, np.array([state_code])) == city_code


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("order", ["C", "F"])
def test_an_array_is_read_and_written_cell_for_cell(dtype, order):
    rng = np.random.default_rng(3)
    X = np.array(rng.normal(size=(ROW_COUNT, 5)), dtype, order=order)
    X[::7, 0], X[::11, 1], X[::13, 2] = np.nan, -9, -0.0
    table = build_problem(X, special=[-9]).table
    np.testing.assert_array_equal(table.given, X.T)
    is_moved = rng.random(X.shape) < 0.3
    values = np.where(is_moved, 2.0, X + 0.0).astype(float).T
    expected = np.where(is_moved & ~np.isnan(X) & (X != -9), 2, X)
    assert table.write(values).tobytes() == expected.tobytes()
    indices = rng.integers(ROW_COUNT, size=20_000)
    assert table.write(values[:, indices], indices).tobytes() == expected[indices].tobytes()
    X[-1, 3] = np.inf
    with pytest.raises(ValueError, match="Column 3 contains infinity"):
        build_problem(X)


def test_a_model_sees_only_copies_and_only_changed_rows():
    X, row_counts = np.random.default_rng(4).normal(size=(ROW_COUNT, 2)), []
    original = X.copy()

    def sum_and_overwrite(rows):
        row_counts.append(len(rows))
        outputs, rows[:] = rows.sum(axis=1), 0
        return outputs

    problem = build_problem(X, sum_and_overwrite)
    matrix = problem.table.matrix.copy()
    matrix[0, ::10] += 1
    row_counts.clear()
    outputs = problem.question.outputs(problem.table, matrix, problem.outputs[None, None])
    assert row_counts == [ROW_COUNT // 10]
    np.testing.assert_array_equal(outputs[0, 0], matrix.sum(axis=0))
    np.testing.assert_array_equal(X, original)
    np.testing.assert_array_equal(problem.table.matrix, original.T)


@pytest.mark.parametrize(("cutoff", "expected"), [(0.5, True), (0.499, False), (0.501, False), (2, False)])
def test_a_wrong_cutoff_is_detected_from_the_rows_nearest_to_it(logistic, cutoff, expected):
    X = np.random.default_rng(5).normal(size=(ROW_COUNT, 4))
    table, response = build_problem(X).table, Response(logistic, "predict_proba", "column", 1, 1, cutoff)
    assert follows_decisions(response, table, table.matrix, logistic.predict_proba(X)[:, 1]) == expected


def test_an_overridden_predict_is_checked_on_all_rows(gaussian):
    class VetoClassifier(LogisticRegression):
        def predict(self, rows):
            return super().predict(rows) * (rows[:, 0] < 7)

    X = np.random.default_rng(6).normal(size=(ROW_COUNT, 4))
    X[12_345, 0] = 8
    problem = build_problem(X, VetoClassifier().fit(*gaussian), Rate(at_least=0.6))
    result = Counterfactual(
        problem.question, problem.table, problem.outputs[None, None], problem.table.matrix, None
    )
    assert not result.counts_as_asked()
