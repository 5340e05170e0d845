import os

import joblib
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from skdce import DistributionalCounterfactual as DCE
from skdce.targets import Rate

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(processes=True, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_transform_is_lazy(loans):
    calls = []
    dce = DCE(lambda rows: calls.append(1) or rows.age, 50, random_state=0).fit(loans[0])
    calls.clear()
    assert isinstance(dce.transform(dd.from_pandas(loans[0], npartitions=3)), dd.DataFrame) and not calls
    with pytest.raises(ValueError, match="age"):
        dce.transform(dd.from_pandas(loans[0].drop(columns="age"), npartitions=3))


@pytest.mark.parametrize("surrogate", ["auto", None])
def test_a_cluster_gives_exactly_the_rows_of_pandas(client, loans, loan_pipeline, surrogate):
    X = loans[0]
    dce = DCE(
        loan_pipeline(LogisticRegression()), Rate(at_least=0.9), surrogate=surrogate, random_state=0
    ).fit(X)
    lazy = dd.from_pandas(X, npartitions=5)
    # The first partition is empty.
    result = dce.transform(lazy.map_partitions(lambda rows: rows[rows.index >= 130])).compute()
    assert result.dtypes.equals(lazy.dtypes)
    expected = dce.transform(X[130:]).astype(lazy.dtypes)
    pd.testing.assert_frame_equal(result, expected, check_exact=True, check_index_type=False)


def test_a_grid_search_runs_on_the_cluster(client, gaussian, logistic):
    search = GridSearchCV(
        DCE(logistic, 0.8, surrogate=None, random_state=0), {"U_y": [0.02, 0.1]}, cv=2, n_jobs=2
    )
    with joblib.parallel_config(backend="dask"), distributed.get_task_stream(client) as stream:
        remote = search.fit(gaussian[0]).cv_results_["mean_test_score"]
    assert stream.data
    assert (remote == search.set_params(n_jobs=None).fit(gaussian[0]).cv_results_["mean_test_score"]).all()


def test_losing_a_worker_loses_no_rows(client, loans, tmp_path):
    X, marker, parent = loans[0][["age", "income", "months"]], tmp_path / "died", os.getpid()

    def model(rows):
        if os.getpid() != parent and not marker.exists():
            marker.touch()
            os._exit(1)
        return rows.age - rows.months

    dce = DCE(model, 20, random_state=0)
    expected = dce.fit_transform(X)
    pd.testing.assert_frame_equal(
        dce.transform(dd.from_pandas(X, npartitions=4)).compute(), expected, check_exact=True
    )
    assert marker.exists()


def test_set_output_leaves_a_lazy_frame_lazy(loans):
    X = loans[0][["age", "months"]]
    dce = DCE(lambda rows: rows.age, 50, random_state=0).set_output(transform="pandas").fit(X)
    lazy = dce.transform(dd.from_pandas(X, npartitions=3))
    assert isinstance(lazy, dd.DataFrame)
    pd.testing.assert_frame_equal(lazy.compute(scheduler="sync"), dce.transform(X))


def test_a_fit_on_an_array_moves_a_lazy_frame(loans):
    X = loans[0][["age", "income"]].dropna()
    dce = DCE(lambda rows: rows[:, 0] + rows[:, 1] / 1000, 70, surrogate=None, random_state=0).fit(
        X.to_numpy()
    )
    lazy = dce.transform(dd.from_pandas(X, npartitions=3))
    result = lazy.compute(scheduler="sync")
    assert result.dtypes.equals(lazy.dtypes) and result.index.equals(X.index)
    assert (result.to_numpy() == dce.transform(X.to_numpy())).all()


@pytest.mark.parametrize("fitted_as", ["category", "str"])
@pytest.mark.parametrize("known", [True, False])
def test_the_metadata_has_the_categories_that_the_rows_get(fitted_as, known):
    X = pd.DataFrame({"g": list("abc") * 10}).astype(fitted_as)
    dce = DCE(lambda rows: 1.0 * (rows.g == "a"), 1.0, random_state=0).fit(X)
    batch = dd.from_pandas(pd.DataFrame({"g": pd.Categorical(list("bc") * 10)}), npartitions=2)
    lazy = dce.transform(batch if known else batch.assign(g=batch.g.cat.as_unknown()))
    result = lazy.compute(scheduler="sync")
    assert set(result.g) == {"a"} and lazy.g.cat.known == known
    assert not known or list(lazy.g.cat.categories) == list(result.g.cat.categories)
