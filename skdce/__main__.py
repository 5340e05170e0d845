"""A first look: `python -m skdce` explains a model of the diabetes data that ship with scikit-learn."""

import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from . import DistributionalCounterfactual
from .targets import Rate


def main() -> None:
    patients, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(patients, progression > 200)
    explainer = DistributionalCounterfactual(
        model,
        Rate(at_most=0.1, threshold=0.5),
        U_x=0.05,
        immutable=["age", "sex"],
        random_state=0,
    )
    counterfactual = explainer.fit_transform(patients)
    means = {
        name: rows.assign(**{"share at high risk": model.predict(rows)}).mean()
        for name, rows in (("before", patients), ("after", counterfactual))
    }
    print(f"The least change in {len(patients)} diabetes patients that leaves at most 10% at high risk:\n")
    print(pd.DataFrame(means).round(3).rename_axis(columns="mean"), end="\n\n")
    print(f"{(counterfactual != patients).any(axis=1).sum()} rows changed.\n")
    print(explainer.certificate_)


if __name__ == "__main__":
    main()
