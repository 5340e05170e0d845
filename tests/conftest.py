import os

# Test workers share the cores, and idle OpenMP and BLAS threads spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn skips a check
os.environ.setdefault("MPLBACKEND", "Agg")

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


@pytest.fixture(scope="session")
def gaussian():
    """1,200 rows of four correlated columns, and labels."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 4)) @ (np.eye(4) + 0.2)
    return X, (X @ [1.0, -1.0, 0.5, 0.2] + rng.normal(size=1200) > 0).astype(int)


@pytest.fixture(scope="session")
def logistic(gaussian):
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(*gaussian)


@pytest.fixture(scope="session")
def loans():
    """A mixed table with gaps, and labels."""
    rng, n = np.random.default_rng(1), 600
    X = pd.DataFrame(
        {
            "age": rng.integers(19, 75, n),
            "income": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(10, 0.4, n)),
            "months": rng.integers(1, 11, n) * 6.0,
            "sex": rng.choice(["f", "m"], n),
            "savings": rng.choice(np.array(["little", "some", "rich", None]), n),
            "owner": rng.random(n) < 0.4,
        }
    )
    merit = X.age / 30 + X.income.fillna(22_000) / 12_000 - X.months / 20 + (X.savings == "rich") + X.owner
    return X, np.where(merit + rng.normal(size=n) > 2.2, "good", "bad")


@pytest.fixture(scope="session")
def loan_pipeline(loans):
    """Fits a model behind a ColumnTransformer."""

    def fit(model):
        columns = make_column_transformer(
            (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "income", "months"]),
            (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["sex", "savings"]),
            remainder="passthrough",
        )
        return make_pipeline(columns, model).fit(*loans)

    return fit


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles."""
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
