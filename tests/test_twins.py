"""Each twin against the model it copies."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import linear_model as lm
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)
from sklearn.tree import DecisionTreeRegressor

from skdce._models.twins import Column, build_twin
from skdce._models.twins.linear import LINEAR_MODELS

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "ignore::FutureWarning",
    "ignore:Found unknown categories",
    "ignore:Skipping features",
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4)) * [1, 2, 0.5, 1] + [0, 1, -1, 0]
NEW = RNG.normal(size=(60, 4)) * 3
SCORE = X @ [1, -0.5, 1, 0.3] + RNG.normal(size=60)
POSITIVE = np.exp(SCORE / 3)
TWO = np.where(np.median(SCORE) < SCORE, "good", "bad")
THREE = np.digitize(SCORE, np.quantile(SCORE, [0.33, 0.66]))
NUMBERS = [Column(position, None) for position in range(4)]

BOOK = pd.DataFrame(
    {
        "age": np.where(np.arange(60) % 7 == 0, np.nan, X[:, 0]),
        "debt": X[:, 1],
        "job": RNG.permutation(
            np.array(["a"] * 3 + ["b"] * 25 + ["c"] * 2 + ["d"] * 20 + [np.nan] * 10, object)
        ),
        "town": RNG.choice(["x", "y"], 60),
        "rooms": RNG.permutation([1] * 2 + [2] * 30 + [5] * 25 + [9] * 3),
        "grade": RNG.choice([30, 10, 20], 60),
        "owner": RNG.random(60) < 0.5,
    }
)
STRANGERS = BOOK.assign(
    job=BOOK["job"].mask(BOOK.index % 5 == 0, "new"),
    town=BOOK["town"].mask(BOOK.index % 6 == 0, np.nan),
    rooms=BOOK["rooms"].mask(BOOK.index % 4 == 0, 3).mask(BOOK.index == 1, 100),
)
CATEGORIES = ["job", "town", "rooms", "grade", "owner"]


def encode(frame):
    """The matrix and its columns. Text and ``grade`` become levels, in order of appearance."""
    cells, columns = [], []
    for name, series in frame.items():
        if name != "grade" and pd.api.types.is_numeric_dtype(series):
            cells.append(series.to_numpy(float))
            columns.append(Column(name, None))
        else:
            codes, levels = pd.factorize(series)
            cells.append(np.where(codes < 0, np.nan, codes))
            columns.append(Column(name, tuple(levels)))
    return np.column_stack(cells), columns


@jax.jit
def call(twin, matrix):
    return twin(matrix)


@jax.jit
def slopes(twin, matrix):
    return jax.grad(lambda rows: twin(rows).sum())(matrix)


@pytest.fixture(autouse=True)
def own_settings():
    with jax.enable_x64(True):
        yield


def assert_twin(model, rows, method="predict", real_rows=None):
    """Every column of the response is matched."""
    matrix, columns = encode(rows) if isinstance(rows, pd.DataFrame) else (rows, NUMBERS)
    response = getattr(model, method)(rows if real_rows is None else real_rows)
    for index, expected in enumerate(response.reshape(len(rows), -1).T):
        twin = build_twin(model, columns, method, index)
        np.testing.assert_allclose(call(twin, matrix), expected, rtol=1e-9, atol=1e-9)


def assert_all_responses(model, rows=NEW):
    methods = ["predict_proba", "decision_function"] if is_classifier(model) else ["predict"]
    for method in filter(lambda name: hasattr(model, name), methods):
        assert_twin(model, rows, method)


def on_book(*steps):
    return make_pipeline(*map(clone, steps), lm.Ridge()).fit(BOOK, SCORE)


def credit_model(final, y=TWO):
    numbers = make_pipeline(StandardScaler(), SimpleImputer(add_indicator=True))
    levels = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    table = make_column_transformer((numbers, ["age", "debt", "rooms", "grade"]), (levels, ["job", "town"]))
    return make_pipeline(table, final).fit(BOOK, y)


@pytest.mark.parametrize("kind", LINEAR_MODELS, ids=lambda kind: kind.__name__)
def test_every_linear_model(kind):
    if is_classifier(kind()):
        targets = [TWO, THREE]
    else:
        targets = [np.c_[SCORE, POSITIVE] if kind.__name__.startswith("MultiTask") else POSITIVE]
    for y in targets:
        assert_all_responses(kind().fit(X, y))


@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize(
    "model",
    [
        lm.SGDClassifier(loss="log_loss", random_state=0),
        lm.SGDClassifier(loss="modified_huber", random_state=0),
        lm.LogisticRegression(fit_intercept=False),
        svm.LinearSVC(fit_intercept=False),
        LinearDiscriminantAnalysis(solver="lsqr"),
        *(MLPClassifier((5, 3), a, max_iter=5) for a in ["identity", "logistic", "tanh", "relu"]),
    ],
    ids=str,
)
def test_classifiers(model, y):
    assert_all_responses(clone(model).fit(X, y))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (lm.TweedieRegressor(power=1.5), POSITIVE),
        (lm.TweedieRegressor(power=0, link="log"), POSITIVE),
        (lm.LinearRegression(), SCORE[:, None]),
        (lm.Ridge(), np.c_[SCORE, POSITIVE]),
        (MLPRegressor(hidden_layer_sizes=5, max_iter=5), np.c_[SCORE, POSITIVE]),
        (MLPRegressor(loss="poisson", hidden_layer_sizes=(), max_iter=5), POSITIVE),
        (MLPClassifier(5, max_iter=5), np.c_[SCORE > 0, THREE == 1]),
        *((KernelRidge(kernel=k), SCORE) for k in ["linear", "rbf", "poly"]),
        (KernelRidge(kernel="sigmoid", gamma=0.01), np.c_[SCORE, POSITIVE]),
    ],
)
def test_links_and_output_shapes(model, y):
    assert_all_responses(model.fit(X, y))


@pytest.mark.parametrize(
    "model",
    [
        *(svm.SVC(kernel=k, coef0=0.5) for k in ["linear", "poly", "rbf", "sigmoid"]),
        svm.NuSVC(gamma="auto"),
        svm.SVR(gamma=0.3),
        svm.NuSVR(kernel="poly", degree=2),
    ],
    ids=str,
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_support_vector_machines(model, container):
    assert_all_responses(clone(model).fit(container(X), TWO if is_classifier(model) else SCORE))


@pytest.mark.filterwarnings("error")
def test_gamma_of_unscaled_named_columns():
    frame = pd.DataFrame(X * 1e4 + 1e5, columns=list("abcd"))
    assert_twin(svm.SVR().fit(frame, SCORE), frame)


def test_sparse_coefficients():
    assert_all_responses(lm.LogisticRegression().fit(X, THREE).sparsify())


@pytest.mark.parametrize(
    "step",
    [
        StandardScaler(),
        StandardScaler(with_mean=False),
        StandardScaler(with_std=False),
        RobustScaler(unit_variance=True),
        RobustScaler(with_centering=False, with_scaling=False),
        MinMaxScaler(),
        MinMaxScaler((-2, 3), clip=True),
        MaxAbsScaler(),
        *([MaxAbsScaler(clip=True)] if hasattr(MaxAbsScaler(), "clip") else []),
        PCA(3),
        PCA(2, whiten=True),
        PolynomialFeatures(3),
        PolynomialFeatures((2, 3), interaction_only=True, include_bias=False),
        FunctionTransformer(),
        "passthrough",
        None,
    ],
    ids=str,
)
def test_numeric_transformers(step):
    assert_twin(make_pipeline(step, lm.Ridge()).fit(X, SCORE), NEW)


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(),
        OneHotEncoder(drop="if_binary", sparse_output=False),
        OneHotEncoder(drop=[np.nan, "y", 5, 20, True]),
        OneHotEncoder(drop="first", handle_unknown="ignore"),
        OneHotEncoder(min_frequency=5, handle_unknown="ignore"),
        OneHotEncoder(min_frequency=5, handle_unknown="warn"),
        OneHotEncoder(min_frequency=5, drop="first", handle_unknown="infrequent_if_exist"),
        OneHotEncoder(max_categories=2, drop="if_binary", handle_unknown="infrequent_if_exist"),
        OneHotEncoder(max_categories=1, handle_unknown="ignore"),
        OrdinalEncoder(encoded_missing_value=-3),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan, min_frequency=12),
    ],
    ids=str,
)
def test_encoders(encoder):
    model = on_book(make_column_transformer((encoder, CATEGORIES)), SimpleImputer())
    assert_twin(model, BOOK if encoder.handle_unknown == "error" else STRANGERS)


def test_categories_in_the_users_order_and_missing_numbers():
    ordinal = OrdinalEncoder(categories=[["y", "z", "x"]])
    assert_twin(on_book(make_column_transformer((ordinal, ["town"]), (OneHotEncoder(), ["age"]))), BOOK)


@pytest.mark.parametrize(
    ("steps", "names"),
    [
        ([SimpleImputer(strategy="median", add_indicator=True)], ["debt", "age", "grade"]),
        ([SimpleImputer(missing_values=5, add_indicator=True)], ["rooms"]),
        ([SimpleImputer(missing_values=20, strategy="constant", fill_value=7)], ["grade"]),
        ([SimpleImputer(strategy="constant", fill_value="none"), OneHotEncoder()], ["job", "rooms"]),
        ([SimpleImputer(strategy="most_frequent", add_indicator=True), OneHotEncoder()], ["job", "town"]),
        (
            [SimpleImputer(missing_values="x", strategy="constant", add_indicator=True), OrdinalEncoder()],
            ["town"],
        ),
    ],
)
def test_imputers(steps, names):
    assert_twin(on_book(make_column_transformer((make_pipeline(*steps), names))), BOOK)


@pytest.mark.parametrize("keep", [False, True])
def test_a_column_that_was_empty_in_the_fit(keep):
    imputer = SimpleImputer(keep_empty_features=keep, add_indicator=True)
    model = make_pipeline(imputer, MLPRegressor(hidden_layer_sizes=3, max_iter=2))
    assert_twin(model.fit(X * [1, np.nan, 1, 1], SCORE), np.where(NEW > 2, [0, np.nan, 0, 0], NEW))


@pytest.mark.parametrize(
    "selector",
    [
        ["grade", "debt"],
        pd.Index(["grade", "debt"], dtype=object),
        [-2, 1],
        np.array([4, 5]),
        slice(4, 6),
        slice("rooms", "grade"),
        slice("grade", None),
        [False, True, False, False, True, False, False],
        make_column_selector(dtype_include="int64"),
    ],
)
def test_column_selectors(selector):
    assert_twin(on_book(make_column_transformer((StandardScaler(), selector), (PCA(), []))), BOOK)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_nested_column_transformers(output):
    first = ColumnTransformer(
        [("fill", SimpleImputer(), ["age"]), ("out", "drop", ["owner"]), ("heavy", "passthrough", ["grade"])],
        remainder="passthrough",
        transformer_weights={"heavy": 0.1},
    )
    inner = make_column_transformer((OneHotEncoder(sparse_output=False), [0]), remainder=OrdinalEncoder())
    text = ["remainder__job", "remainder__town"] if output == "pandas" else [3, 4]
    second = make_column_transformer((inner, text), remainder=MinMaxScaler())
    model = make_pipeline(make_pipeline(first, second), make_pipeline(lm.Ridge()))
    assert_twin(model.set_output(transform=output).fit(BOOK, SCORE), BOOK)


def test_columns_are_found_by_name():
    rows = BOOK.drop(columns="owner").iloc[:, ::-1].assign(extra=1.0)
    assert_twin(credit_model(lm.LogisticRegression()), rows, "predict_proba")


def test_polars_nulls_are_a_level():
    frame = pl.from_pandas(BOOK[["job"]])
    assert_twin(make_pipeline(OneHotEncoder(), lm.Ridge()).fit(frame, SCORE), BOOK[["job"]], real_rows=frame)


def test_frozen_models_and_searches_are_unwrapped_at_any_depth():
    scaler = FrozenEstimator(StandardScaler().fit(NEW))
    model = make_pipeline(scaler, GridSearchCV(lm.Ridge(), {"alpha": [1, 100]}, cv=2))
    assert_twin(FrozenEstimator(GridSearchCV(model, {}, cv=2).fit(X, SCORE)), NEW)


@pytest.mark.parametrize(
    ("final", "method"),
    [
        (MLPClassifier(4, "tanh", max_iter=5), "predict_proba"),
        (svm.SVC(), "decision_function"),
        (make_pipeline(MinMaxScaler(), PolynomialFeatures(), lm.LogisticRegression()), "predict_proba"),
    ],
)
def test_gradients_match_finite_differences(final, method):
    model = credit_model(final)
    matrix, columns = encode(BOOK)
    gradient = np.asarray(slopes(build_twin(model, columns, method, 1), matrix))
    for position, name in enumerate(BOOK):
        if name in ("age", "debt", "rooms"):
            up, down = (getattr(model, method)(BOOK.assign(**{name: BOOK[name] + h})) for h in (1e-5, -1e-5))
            expected = (up - down).reshape(60, -1)[:, -1] / 2e-5
            np.testing.assert_allclose(gradient[:, position], expected, atol=1e-7)
        else:
            assert not gradient[:, position].any()


def test_gradients_are_finite_far_from_the_data():
    model = lm.SGDClassifier(loss="log_loss", random_state=0).fit(X, THREE)
    model.intercept_ -= 500
    assert np.isfinite(slopes(build_twin(model, NUMBERS, "predict_proba", 0), NEW * 10)).all()


def test_a_level_outside_the_tuple_gives_a_finite_answer():
    matrix, columns = encode(BOOK)
    matrix[:, [column.levels is not None for column in columns]] = -1
    twin = build_twin(credit_model(lm.LogisticRegression()), columns, "predict_proba", 1)
    assert np.isfinite(call(twin, matrix)).all()


def test_size_of_the_program_does_not_grow_with_the_table():
    def n_equations(n_columns):
        rows = RNG.integers(300, size=(200, n_columns)).astype(float)
        table = make_column_transformer((OneHotEncoder(), slice(0, None, 2)), remainder=StandardScaler())
        model = make_pipeline(table, lm.Ridge()).fit(rows, rows[:, 1])
        twin = build_twin(model, [Column(position, None) for position in range(n_columns)], "predict", None)
        np.testing.assert_allclose(call(twin, rows), model.predict(rows), atol=1e-9)
        return len(jax.make_jaxpr(twin)(rows).eqns)

    assert n_equations(4) == n_equations(100)


def test_other_weights_and_pickling_compile_nothing():
    traces = []
    counted = jax.jit(lambda twin, rows: traces.append(1) or twin(rows))
    matrix, columns = encode(BOOK)
    for seed in range(2):
        model = credit_model(MLPClassifier(4, max_iter=2, random_state=seed))
        twin = pickle.loads(pickle.dumps(build_twin(model, columns, "predict_proba", seed)))
        np.testing.assert_allclose(counted(twin, matrix), model.predict_proba(BOOK)[:, seed], atol=1e-9)
    assert len(traces) == 1


@pytest.mark.parametrize(
    "final",
    [
        lm.Ridge(),
        svm.SVR(),
        MLPRegressor(max_iter=1),
        KernelRidge(kernel="poly"),
        make_pipeline(PCA(2), lm.Ridge()),
    ],
)
def test_leaves_are_numpy_copies_and_the_model_is_untouched(final):
    model = credit_model(final, SCORE)
    before = pickle.dumps(model)
    with jax.transfer_guard("disallow_explicit"):
        twin = build_twin(model, encode(BOOK)[1], "predict", None)
    for leaf in jax.tree.leaves(twin):
        assert type(leaf) is np.ndarray
        leaf[...] = 7
    assert pickle.dumps(model) == before


class Doubled(lm.Ridge):
    def predict(self, X):
        return 2 * super().predict(X)


@pytest.mark.parametrize(
    ("model", "y", "method"),
    [
        (Doubled(), SCORE, "predict"),
        (DecisionTreeRegressor(), SCORE, "predict"),
        (make_pipeline(FunctionTransformer(np.tanh), lm.Ridge()), SCORE, "predict"),
        (GridSearchCV(lm.Ridge(), {}, refit=False), SCORE, "predict"),
        (lm.LogisticRegression(), TWO, "predict"),
        (lm.SGDClassifier(loss="hinge"), TWO, "predict_proba"),
        (svm.SVC(probability=True), TWO, "predict_proba"),
        (svm.SVC(), THREE, "decision_function"),
        (svm.SVR(kernel=lambda a, b: a @ b.T), SCORE, "predict"),
        (KernelRidge(kernel="laplacian"), SCORE, "predict"),
    ],
)
def test_models_without_a_twin(model, y, method):
    assert build_twin(model.fit(X, y), NUMBERS, method, 1) is None


@pytest.mark.parametrize("model", [np.sum, None, lm.Ridge(), make_pipeline(StandardScaler(), lm.Ridge())])
def test_callables_and_unfitted_models_have_no_twin(model):
    assert build_twin(model, NUMBERS, "predict", None) is None


def test_columns_that_do_not_suit_the_model():
    model = lm.LogisticRegression().fit(X, THREE)
    for last in ([], [Column(3, ("a", "b"))], [Column(3, None, readable=False)]):
        assert build_twin(model, NUMBERS[:3] + last, "predict_proba", 0) is None
    for class_index in (None, 3):
        assert build_twin(model, NUMBERS, "predict_proba", class_index) is None


def test_an_unreadable_column_may_be_dropped():
    model = make_pipeline(make_column_transformer(("drop", [3]), remainder="passthrough"), lm.Ridge())
    twin = build_twin(model.fit(X, SCORE), [*NUMBERS[:3], Column(3, None, readable=False)], "predict", None)
    np.testing.assert_allclose(call(twin, NEW * [1, 1, 1, 0]), model.predict(NEW), atol=1e-9)
