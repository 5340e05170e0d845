"""Could the returned rows be real? Real tables with default settings, under a linear model and boosting.

python benchmarks/realism.py [FOLDER] [--only ames heloc] [--show]

FOLDER holds german_credit.csv, heloc.csv and cardio.csv. The target is ten more points of the positive
class. Rows are checked with pandas alone: against what `columns_` and `relations_` print, and against the
relations that each table's documentation gives. To show that the check can fail, it is also made
for `relations=None`. `--show` prints those tables and some changed rows.
"""

import argparse
import re
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from common import Meter, best_time, show
from real_tables import RealTable, real_tables
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skdce import DistributionalCounterfactual
from skdce._table.inference import fit_table
from skdce.targets import Rate

MODELS = {
    "linear": LogisticRegression(max_iter=500),
    "boosting": HistGradientBoostingClassifier(random_state=0),
}

# What the owner of each table knows, as `DataFrame.eval` reads it.
KNOWN = {
    "ames": [
        "Gr_Liv_Area >= First_Flr_SF + Second_Flr_SF",
        "Year_Remod_Add >= Year_Built",
        "Total_Bsmt_SF >= Bsmt_Unf_SF",
        "TotRms_AbvGrd >= Bedroom_AbvGr",
        "(Garage_Cars == 0) == (Garage_Area == 0)",
        "(Pool_QC == 'No_Pool') == (Pool_Area == 0)",
    ],
    "mlc_churn": [
        "abs(total_day_charge - 0.17 * total_day_minutes) < 0.00501",
        "abs(total_eve_charge - 0.085 * total_eve_minutes) < 0.00501",
        "abs(total_night_charge - 0.045 * total_night_minutes) < 0.00501",
        "abs(total_intl_charge - 0.27 * total_intl_minutes) < 0.00501",
        "voice_mail_plan == 'yes' or number_vmail_messages == 0",
    ],
    "wa_churn": [
        "(internet_service == 'No') == (streaming_tv == 'No internet service')",
        "(phone_service == 0) == (multiple_lines == 'No phone service')",
    ],
    "attrition": ["TotalWorkingYears >= YearsAtCompany >= YearsInCurrentRole"],
    "credit_data": ["Price >= Amount"],
    "lending_club": ["open_il_24m >= open_il_12m"],
    "car_prices": ["convertible + coupe + hatchback + sedan + wagon == 1", "sedan == 0 or Doors == 4"],
    "OJ": ["abs(PriceMM - DiscMM - SalePriceMM) < 1e-6", "abs(SalePriceMM - SalePriceCH - PriceDiff) < 1e-6"],
    "Hitters": ["CHits >= Hits", "AtBat >= Hits >= HmRun"],
    "College": ["Apps >= Accept >= Enroll", "Top25perc >= Top10perc"],
    "midwest": [
        "poptotal == popwhite + popblack + popamerindian + popasian + popother",
        "abs(percwhite - 100 * popwhite / poptotal) < 1e-4",
    ],
    "loans_full_schema": [
        "abs(paid_total - paid_principal - paid_interest - paid_late_fees) < 0.011",
        "total_credit_lines >= open_credit_lines",
    ],
    "births14": ["(weeks < 37) == (premie == 'premie')", "(mage >= 35) == (mature == 'mature mom')"],
    "mlbbat10": ["total_base == hit + double + 2 * triple + 3 * home_run", "at_bat >= hit"],
    "wage1": ["expersq == exper ** 2", "northcen + south + west <= 1"],
    "k401ksubs": ["agesq == age ** 2", "abs(incsq / inc ** 2 - 1) < 1e-5"],
    "heloc": [
        "NumInqLast6M >= NumInqLast6Mexcl7days",
        "ExternalRiskEstimate >= 0 or ExternalRiskEstimate == -9",
    ],
}


def model_for(table: RealTable, final: str) -> Pipeline:
    """Strings one-hot and numbers scaled, without identifiers, dates and names."""
    X = table.X.drop(columns=["rownames", "id", "ID", "PID", "arrival_date"], errors="ignore")
    numbers = list(X.select_dtypes("number"))
    strings = [name for name in X if name not in numbers and X[name].nunique() < len(X) / 4]
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), strings),
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
    )
    return make_pipeline(columns, MODELS[final]).fit(table.X, table.y)


def impossible_cells(X: pd.DataFrame, Z: pd.DataFrame, columns: pd.DataFrame) -> int:
    """Changed cells that are finer than any in X, or outside what `columns_` says of their column."""
    count = int((X.isna() != Z.isna()).to_numpy().sum())
    for name, column in columns.iterrows():
        moved = X[name].notna() & (X[name] != Z[name])
        old, new = X[name][moved], Z[name][moved]
        wrong = old.isin(column.special) | new.isin(column.special) | (column.moves == "never")
        if column["values"] is not None:
            wrong |= ~new.isin(X[name])
        if column.kind == "number":
            decimals = next((k for k in range(9) if X[name].round(k).equals(X[name])), None)
            wrong |= new != (new if decimals is None else new.round(decimals))
            steps = (new - X[name].mode()[0] * (column.step >= 2)) / column.step
            wrong |= (abs(steps - steps.round()) > 1e-3) & (column["values"] is None)
            wrong |= (new < np.minimum(column.low, old)) | (new > np.maximum(column.high, old))
        count += int(wrong.sum())
    return count


def broken_rows(X: pd.DataFrame, Z: pd.DataFrame, dce: DistributionalCounterfactual, known: list[str]) -> int:
    """Rows that break a documented relation or a printed one, and did not before."""
    codes = {name: list(codes) for name, codes in dce.columns_.special.items() if codes}
    before, after = (table.replace(codes, np.nan) if codes else table for table in (X, Z))
    broken = pd.Series(False, X.index)
    for rule in known:
        broken |= X.eval(rule) & ~Z.eval(rule)
    for relation in dce.relations_.itertuples():
        if relation.kind == "implication":
            broken |= new_combinations(before, after, relation.relation, relation.columns)
        else:
            was, now = (excess(table, relation.relation, relation.columns) for table in (before, after))
            rounding = (
                0 if relation.kind == "order" else max(was.median(), was[was <= 2 * was.quantile(0.9)].max())
            )
            broken |= now > np.maximum(was, rounding) + 1e-6 * (1 + abs(after[relation.columns[0]]))
    return int(broken.sum())


def excess(table: pd.DataFrame, words: str, columns: tuple[str, ...]) -> pd.Series:
    """By how much each row misses a printed sum, product or order."""
    names = re.compile("|".join(map(re.escape, sorted(columns, key=len, reverse=True))))
    text = names.sub(lambda found: f"`{found[0]}`", words)
    left, sign, right = re.split(
        " ([=≥≤>]) ", text.translate(str.maketrans({"×": "*", "−": "-", "²": "**2", ",": ""}))
    )
    gap = table.eval(left) - table.eval(right)
    return abs(gap) if sign == "=" else (gap if sign == "≤" else -gap).clip(lower=0)


def new_combinations(X: pd.DataFrame, Z: pd.DataFrame, words: str, columns: tuple[str, str]) -> pd.Series:
    """Rows with a level that the printed implication names, beside a value that it never has in X."""
    if not set(columns) <= set(X):  # a one-hot block, which the documented relations cover
        return pd.Series(False, X.index)

    def cells(table: pd.DataFrame, name: str) -> pd.Series:
        by_presence = re.search(rf"\b{name} is (known|missing)", words)
        return table[name].isna().map({True: "missing", False: "known"}) if by_presence else table[name]

    was, now = (pd.DataFrame({name: cells(table, name) for name in columns}) for table in (X, Z))
    cause, effect = columns
    named = {
        level for levels in re.findall(rf"if {cause} is (.*?), then", words) for level in levels.split(" or ")
    }
    labels = now[cause].map(lambda value: value if isinstance(value, str) else f"{value:,.12g}")
    ruled = labels.isin(named) | ("determines" in words)
    fixed = now[cause].map(was.groupby(cause)[effect].nunique()) == 1
    seen = pd.MultiIndex.from_frame(now).isin(pd.MultiIndex.from_frame(was))
    return ruled & fixed & ~seen & now.notna().all(axis=1)


def measure(table: RealTable, final: str, verbose: bool) -> dict[str, object]:
    X, model = table.X, model_for(table, final)
    share = model.predict(X).mean()
    dce = DistributionalCounterfactual(model, Rate(at_least=round(share + 0.1, 3)), random_state=0)
    Z = dce.fit_transform(X)
    inference = Meter(fit_table)
    with mock.patch("skdce._fitting.posing.fit_table", inference.call):
        seconds = best_time(lambda: dce.fit(X), 1)
    cells, known = X.ne(Z) & X.notna(), KNOWN.get(table.name, [])
    free = clone(dce).set_params(relations=None).fit_transform(X) if len(dce.relations_) else Z
    if verbose:
        with pd.option_context("display.max_rows", None, "display.max_colwidth", 110, "display.width", 200):
            print(dce.columns_.drop(columns="values"), dce.relations_.relation, dce.certificate_, sep="\n")
        for label, row in cells[cells.any(axis=1)].head(8).iterrows():
            print(
                label,
                "; ".join(f"{name}: {X.at[label, name]} → {Z.at[label, name]}" for name in X.columns[row]),
            )
    return {
        "shape": "{:,} × {}".format(*X.shape),
        "relations": len(dce.relations_),
        "reached": dce.certificate_.reached,
        "rows changed": int(cells.any(axis=1).sum()),
        "broken rows": broken_rows(X, Z, dce, known),
        "with relations=None": broken_rows(X, free, dce, known),
        "impossible cells": impossible_cells(X, Z, dce.columns_),
        "fit, s": f"{seconds:.2f}",
        "inference": f"{inference.seconds / seconds:.1%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--show", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    tables = real_tables(args.folder, args.only)
    show(
        {f"{t.name}, {final}": measure(t, final, args.show) for t in tables for final in args.models}, "table"
    )


if __name__ == "__main__":
    main()
