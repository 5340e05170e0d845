"""The certificate as HTML, and what its terms mean."""

from ..._certificate.certificate import Certificate
from .._core.html import paragraph, text

TERMS = {
    "Factual, counterfactual": "The rows as they are, and as changed to meet the target.",
    "Output": "The number that the model gives for a row, such as the probability of a class.",
    "Effect": "The part of the whole change that comes from one kind of change. The effects add up to it.",
    "Spend": "What the changes cost at the given prices.",
    "Reached": "The model's outputs for the changed rows meet the target. New rows may fall short of it by "
    "sampling error.",
    "Certified": "The target is reached, and each limit is within the budget that was stated for it.",
    "Output W2": "The squared Wasserstein distance: sort the outputs, compare each with the nearest that the "
    "target accepts at that rank, and average the squared gaps. Its root is the gap, in the output's units. "
    "With a list of rules, each has its own.",
    "Data SW2": "The squared sliced Wasserstein distance between the factual and the changed rows: the same "
    "comparison of sorted values, averaged over many random blends of the columns. Its root is about how "
    "many standard deviations the distribution moved. Rows that trade places do not count.",
    "Estimate": "The distance as measured on these rows, with none left out.",
    "Limit": "An upper confidence limit on that distance.",
    "Confidence": "How often, over many samples, such a limit is true.",
    "Held-out rows, population": "Rows that the fit has not seen, and all rows from where they came. Only "
    "such rows give limits for the population, and only if the model was not trained on them either.",
    "In-sample": "From rows that the fit has seen. Such a limit may be too hopeful for other rows.",
    "Floor": "What the limit would be if no row moved, or if every output were on target.",
    "Trim": "The share of extreme rows that the limit says nothing of.",
    "Budget": "The most that the limit was allowed to be: U_x for the data, and U_y for the outputs. U_y = 0 "
    "asks that the rule itself hold with confidence.",
    "Method": "Paired: from the length of each row's own move. DKW: from a band around the sorted values "
    "(Dvoretzky-Kiefer-Wolfowitz). Binomial: from a count of the rows that fall short. Bounded mean: from an "
    "average of values with a known bound. Weighted mean: the same, with a weight for each row. "
    "Bootstrap: from resampled rows, and only approximate.",
}


def certificate_html(certificate: Certificate) -> str:
    head, *rows = certificate._table()
    cells = "".join(
        f"<tr><th>{label}</th>{''.join(f'<td class=n>{text(cell)}</td>' for cell in row)}</tr>"
        for label, *row in rows
    )
    return (
        f"<p><strong>{certificate._verdict()}</strong></p>"
        + "".join(map(paragraph, [*certificate._lines(), certificate._caption()]))
        + f'<div class="scroll"><table><thead><tr>{"".join(f"<th class=n>{name}</th>" for name in head)}</tr>'
        f"</thead><tbody>{cells}</tbody></table></div>"
    )


def terms_html() -> str:
    return "".join(f"<p><strong>{term}.</strong> {text(meaning)}</p>" for term, meaning in TERMS.items())
