"""The scikit-learn face of the library."""

import copy
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, Self

import pandas as pd
from narwhals.dependencies import is_dask_dataframe
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ._certificate.certificate import Certificate
from ._certificate.floors import floor_reasons
from ._fitting.fit import fit_map
from ._fitting.mapping import Counterfactual
from ._fitting.posing import Posed, pose
from ._models.choosing import unclear_decisions
from ._models.fitted import fitted_model, is_fitted, tags_of, unfitted_copy
from ._support.parameters import check_parameters
from ._support.settings import own_settings
from ._table.describing import columns_frame, relations_frame
from ._table.frames import ArrayFrame, as_frame
from ._table.partitions import map_arrays, map_frames, text_types
from .explanation import Explanation


def _lazy_for_dask(cls: Any) -> Any:
    """Turn Dask frames aside before `transform`, which `set_output` wraps to build a frame in memory."""
    eager = cls.transform

    @wraps(eager)
    def transform(self: Any, X: Any) -> Any:
        return self._lazy(X) if is_dask_dataframe(X) else eager(self, X)

    cls.transform = transform
    return cls


@_lazy_for_dask
class DistributionalCounterfactual(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """The least shift of a table that makes a model's outputs follow a target, with a certificate.

    Parameters
    ----------
    estimator : model, Pipeline or callable
        Also a native LightGBM or XGBoost booster, a PyTorch module, or a model's bound method.
        A callable maps rows to one number a row. A fitted model is never refitted or changed, and
        survives `clone`. An unfitted one is cloned and fitted on `fit(X, y)`.
    target : number, array, SciPy distribution, rule from `skdce.targets`, or list of rules
        What the outputs should look like. It is taken as exact. All rules of a list must hold.
    U_x, U_y : float, optional
        Budgets on the upper limits of the squared distances: of the rows from the factual rows, and
        of the outputs from the target. Only `U_y`: the closest data within it. Only `U_x`: the best
        effect within it. Both: the smaller relative gap (U - limit) / U is made as large as it can be.
        `U_y=0` asks that a `Rate`, `Quantile` or `Mean` hold with confidence.
    robust_to : list of fitted models, optional
        The target must hold for each of these too, such as those from `skdce.refits`. They are never
        refitted or changed, and `clone` shares them.
    alpha : float, default=0.05
        Each limit fails with probability at most alpha / 2.
    tol : float, default=1e-3
        With no `U_y`, the share of the starting W² that may remain.
    target_class : label, optional
        The class to explain, as in `classes_`; for two classes the second by default. For a model
        with several outputs, the number of one.
    response_method : {"auto", "predict_proba", "decision_function", "predict"}, default="auto"
        "auto" takes the first of these that the model has.
    immutable : list of columns, optional
        Columns that never change. Here and below, a column is a name or a position.
    mutable : list of columns, optional
        The only columns that may change, beside the `derived` ones.
    bounds : "observed", None, (low, high) or dict, default="observed"
        The range that a cell may move to: that seen at fit, or any. A dict sets it by column, as
        `(low, high)` or relative to the row's own value, as `"20%"` or `("-10%", "+30%")`.
        Numbers or None also let a column that holds a few repeated values take others.
    direction : dict, optional
        "increase" or "decrease", by column.
    categorical : list, optional
        Columns that hold codes, and lists of columns that form a one-hot block.
    costs : dict, optional
        A factor on the price of changing a column; 1 by default.
    prices : dict, optional
        The levers, by column, each with its cost in money: for a unit of a number, or `(down, up)`; for any
        change of level, or `{(from, to): price}`. Only these move, with the columns that depend on them,
        and the result is the least spend. `row_weight` then has no effect.
    budget : float, optional
        The most to spend on the fitted rows. If the target costs more, this buys the best effect.
    max_changes : int, optional
        The most cells that may change in a row.
    step : dict, optional
        By column: the spacing of its grid, a list of the values that it may move to, or None for any
        value. By default a column keeps its precision, or its values if those repeat.
    special : list or dict, optional
        Codes that are no quantities, such as -9: a list for all columns, or lists by column. Like
        missing cells they stay, and none is created. They replace the codes that are inferred there.
    derived : dict, optional
        By column: a function of the table that recomputes it.
    relations : {"auto", None}, default="auto"
        Keep the sums, products, orders and implications between columns that hold in the fitted rows.
    valid : callable, optional
        Maps a table to one boolean a row. A row only ever moves to one that it allows.
    scale : {"robust", "std", None}, default="robust"
        Measure distances on columns divided by their standard deviation, or as they are. "robust"
        leaves wild cells out of it.
    row_weight : float in [0, 1], default=0.2
        The weight of each row's own move beside SW². With 0 the objective is the paper's, and with 1
        the least mean squared move. In between, changes are sparse too.
    surrogate : "auto", "distill", None or JAX function, default="auto"
        Where slopes come from. "auto": the model's trees, an exact JAX twin, a traceable callable or
        PyTorch's autograd, else finite differences. "distill": a small network trained on the model's
        answers. None: finite differences.
    confidence : {"auto", "dkw", "paired", "bootstrap"}, default="auto"
        How the limits are computed. "auto" takes the lesser of the paired and the DKW limit on the data,
        and on the outputs the limit that suits the target.
    trim : "auto", float or pair, default="auto"
        The share of each tail that a limit leaves out; "auto" is the DKW band's ε. A pair
        sets it for the data and for the outputs.
    n_projections : int, optional
        The directions of the certificate. By default whole frames: at least 64 directions, at most 256.
        Up to 10,000 may be asked for.
    max_iter : int, default=100
        The most iterations of the solver.
    n_jobs : int, optional
        Threads that apply the fitted map to a large table.
    random_state : int, RandomState or Generator, optional
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    certificate_ : Certificate
        For the rows given to `fit`. Its limits are in-sample: `certify` speaks for other rows.
    columns_ : DataFrame
        How each column was read: its `kind`, how it `moves`, its range, `step`, allowed `values`,
        `special` codes, count of `wild` cells and `scale`.
    relations_ : DataFrame
        Each relation that the rows keep, in words.
    history_ : DataFrame
        A row a step: both distances and limits, `eta`, the share of rows `changed`, and which step is `kept`.
    n_iter_ : int
    gradient_source_ : {"jax", "trees", "torch", "distilled", "finite_difference"}
    estimator_ : model or callable
        The fitted model.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from skdce.targets import Mean
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = Ridge(alpha=0.1).fit(X, y)
    >>> dce = DistributionalCounterfactual(model, Mean(at_most=140), immutable=["age", "sex"], random_state=0)
    >>> round(model.predict(X).mean()), round(model.predict(dce.fit_transform(X)).mean())
    (152, 140)
    >>> dce.certificate_.reached
    True
    """

    __metadata_request__score: ClassVar = {"sample_weight": None}  # a Pipeline routes it to every `score`

    def __init__(
        self,
        estimator: Any,
        target: Any,
        *,
        U_x: float | None = None,
        U_y: float | None = None,
        robust_to: Any = None,
        alpha: float = 0.05,
        tol: float = 1e-3,
        target_class: Any = None,
        response_method: str = "auto",
        immutable: Any = None,
        mutable: Any = None,
        bounds: Any = "observed",
        direction: Any = None,
        categorical: Any = None,
        costs: Any = None,
        prices: Any = None,
        budget: float | None = None,
        max_changes: int | None = None,
        step: Any = None,
        special: Any = None,
        derived: Any = None,
        relations: str | None = "auto",
        valid: Callable[[Any], Any] | None = None,
        scale: str | None = "robust",
        row_weight: float = 0.2,
        surrogate: Any = "auto",
        confidence: str = "auto",
        trim: Any = "auto",
        n_projections: int | None = None,
        max_iter: int = 100,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | int = False,
    ) -> None:
        self.estimator = estimator
        self.target = target
        self.U_x = U_x
        self.U_y = U_y
        self.robust_to = robust_to
        self.alpha = alpha
        self.tol = tol
        self.target_class = target_class
        self.response_method = response_method
        self.immutable = immutable
        self.mutable = mutable
        self.bounds = bounds
        self.direction = direction
        self.categorical = categorical
        self.costs = costs
        self.prices = prices
        self.budget = budget
        self.max_changes = max_changes
        self.step = step
        self.special = special
        self.derived = derived
        self.relations = relations
        self.valid = valid
        self.scale = scale
        self.row_weight = row_weight
        self.surrogate = surrogate
        self.confidence = confidence
        self.trim = trim
        self.n_projections = n_projections
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the map that moves `X`. `y` only serves to fit an unfitted `estimator`."""
        self._fit(X, y, stacklevel=3)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the counterfactual of `X` without doing the work twice."""
        return self._fit(X, y, stacklevel=4).frame()  # scikit-learn wraps this method

    def transform(self, X: Any) -> Any:
        """The counterfactual rows, with the type, index, columns and dtypes of `X`.

        Each row is moved alone. For a Dask DataFrame the result is lazy.
        """
        return self._frame(X)

    def certify(self, X: Any) -> Certificate:
        """The certificate of `transform(X)`. It speaks for the population if neither the fit nor the model
        has seen `X`.
        """
        with own_settings():
            result = self._apply(X)
            return self._map.certify(result)

    def score(self, X: Any, y: Any = None) -> float:
        """Higher is better: over 1 if `transform(X)` is certified, else over 1/2 if it reaches the target.

        Within those ranks it grows with 1 / (1 + remaining + distance). `remaining` is the share of the
        starting W² that is left, and `distance` is SW² over the variance of an average column.
        """
        return self._score(self.certify(X))

    def explain(self, X: Any) -> Explanation:
        """What `transform(X)` changes, in the original units and names."""
        with own_settings():
            result = self._apply(X)
        return Explanation(result, self._map, self.history_, self._settings)

    @property
    def columns_(self) -> pd.DataFrame:
        check_is_fitted(self)
        question = self._map.question
        return columns_frame(question.schema, question.terms.geometry.scale[:, 0])

    @property
    def relations_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return relations_frame(self._map.question.schema)

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn, but the parameters of a fitted `estimator` cannot be set."""
        nested = [name for name in params if name.startswith("estimator__")]
        if nested and is_fitted(params.get("estimator", self.estimator)):
            raise ValueError(
                f"Cannot set {nested[0]}: `estimator` is already fitted and is never refitted, so it would "
                "have no effect. Pass an unfitted model, and y, to search over its parameters."
            )
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        shell = copy.copy(self)
        shell.estimator = shell.robust_to = None
        clone = BaseEstimator.__sklearn_clone__(shell)
        clone.estimator = self.estimator if is_fitted(self.estimator) else unfitted_copy(self.estimator)
        clone.robust_to = self.robust_to
        return clone

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.string = True
        tags.target_tags.required = not is_fitted(self.estimator)
        if (own := tags_of(self.estimator)) is not None:
            inner = own.input_tags
            tags.input_tags.allow_nan = inner.allow_nan
            tags.input_tags.string = inner.string or is_fitted(self.estimator)
        return tags

    def _score(self, certificate: Certificate) -> float:
        merit = 1 / (1 + certificate.remaining + certificate.distance**2)
        return 1 + merit if certificate.certified else (certificate.reached + merit) / 2

    def _pose(self, X: Any, y: Any) -> Posed:
        settings = self.get_params(deep=False)
        check_parameters(settings)
        frame = as_frame(X)
        validate_data(BaseEstimator(), frame.native, skip_check_array=True)
        return pose(settings, fitted_model(self.estimator, frame.native, y), frame)

    def _fit(self, X: Any, y: Any, stacklevel: int) -> Counterfactual:
        settings = self.get_params(deep=False)
        with own_settings():
            posed = self._pose(X, y)
            if hopeless := {
                k: why for rule in posed.rules for k, why in floor_reasons(rule.baseline).items()
            }:
                warnings.warn(" ".join(hopeless.values()), ConvergenceWarning, stacklevel=stacklevel)
            fit = fit_map(posed, settings)
            if not fit.result.counts_as_asked():  # the cut-off fitted the factual rows only by luck
                if self.response_method != "auto":
                    raise unclear_decisions(posed.question.response)
                posed = pose(settings, posed.model, posed.table.frame, by_predictions=True)
                fit = fit_map(posed, settings)
        # Nothing is set until all is known, so an error or Ctrl-C leaves the estimator as it was.
        validate_data(self, posed.table.frame.native, y="no_validation", skip_check_array=True)
        self._map, self._settings, self.estimator_ = fit.map, settings, posed.model
        self.certificate_, self.history_, self.n_iter_ = fit.certificate, fit.history, len(fit.history)
        self.gradient_source_ = posed.question.source_name
        self._takes_arrays = isinstance(posed.table.frame, ArrayFrame)
        self._text_types = text_types(X)
        if not hopeless and (not fit.certificate.reached or fit.certificate.certified is False):
            warnings.warn(fit.certificate.reason, ConvergenceWarning, stacklevel=stacklevel)
        return fit.result

    def _apply(self, X: Any) -> Counterfactual:
        check_is_fitted(self)
        frame = as_frame(X)
        validate_data(self, frame.native, reset=False, skip_check_array=True)
        # As in scikit-learn, names count for nothing if the fit had none.
        if self._takes_arrays and not isinstance(frame, ArrayFrame):
            frame = ArrayFrame(frame.native)
        return self._map.apply(frame, self.n_jobs, bool(self.verbose))

    def _lazy(self, X: Any) -> Any:
        check_is_fitted(self)
        columns = pd.DataFrame(columns=X.columns)
        validate_data(
            self, columns.to_numpy() if self._takes_arrays else columns, reset=False, skip_check_array=True
        )
        transform = copy.copy(self).set_params(verbose=False)._frame
        if self._takes_arrays:
            return map_arrays(X, transform)
        return map_frames(X, transform, self._map.question.schema, self._text_types)

    def _frame(self, X: Any) -> Any:
        with own_settings():
            return self._apply(X).frame()
