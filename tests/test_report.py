import base64
import json
import os
import re
import shutil
import subprocess
import sys
from html import escape, unescape
from xml.etree import ElementTree

import lightgbm
import pandas as pd
import pytest
import sklearn
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from test_explanation_cases import ODD_LEVEL, ODD_NAME, loan_explainer, loans, odd_explanation

from skdce import DistributionalCounterfactual
from skdce.targets import Rate, Shift

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --window-size=1000,800"
)
# The report allows no script, so a page around it does the measuring.
PROBE = """<!DOCTYPE html><meta charset="utf-8"><pre id="facts"></pre>
<iframe src="report.html" width="800" onload="
  const page = this.contentDocument;
  document.getElementById('facts').textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    markup: page.querySelectorAll('b, script').length,
    images: [...page.images].map(image => image.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })"></iframe>"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    frontier = pd.DataFrame({"sw2": [0, 1.0], "w2": [2.0, 0], "ucl_x": [1, 3.0], "ucl_y": [3.0, 1]})
    odd_explanation().to_html(path, frontier=frontier)
    return path


def test_has_every_section_the_seed_and_the_versions(report):
    page = report.read_text(encoding="utf-8")
    headings = {"Outputs", "Columns", "Who bears the change", "Rules", "The fit", "The frontier", "Settings"}
    assert headings <= set(re.findall("<h2>(.*?)</h2>", page))
    for words in ("not cause and effect", "Certificate", "The seed is 0", "row_weight", sklearn.__version__):
        assert words in page


def test_explains_every_term_of_the_certificate(report):
    page, certificate = report.read_text(encoding="utf-8"), odd_explanation().certificate
    terms, (head, *rows) = page.split("<h2>Terms</h2>")[1].lower(), certificate._table()
    used = [*head[1:], *(row[0] for row in rows), *(row[-1] for row in rows), "in-sample", "certified"]
    assert [term for term in used if term.lower() not in terms] == [] and "Asked: that" in page


def test_is_self_contained(report):
    links = re.findall(r'(?:src|href)="([^"]*)"', report.read_text(encoding="utf-8"))
    assert len(links) == 8
    assert all(link.startswith("data:image/svg+xml;base64,") for link in links)
    images = [ElementTree.fromstring(base64.b64decode(link.partition(",")[2])) for link in links]
    assert any(ODD_NAME in "".join(image.itertext()) for image in images)


def test_names_and_values_stay_text(report):
    explanation = odd_explanation()
    views = (found._repr_html_() for found in (explanation, explanation.rules(), explanation.direction()))
    for page in (report.read_text(encoding="utf-8"), *views):
        assert "<b>" not in page
        assert "<script" not in page
        assert escape(ODD_NAME) in page


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
def test_renders_in_chromium(report, tmp_path):
    probe = report.with_name("probe.html")
    probe.write_text(PROBE, encoding="utf-8")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = [CHROMIUM, *FLAGS.split(), *["--no-sandbox"] * as_root, f"--user-data-dir={tmp_path}"]
    run = subprocess.run(
        [*command, "--dump-dom", probe.as_uri()], capture_output=True, timeout=120, check=True
    )
    facts = json.loads(unescape(re.search('"facts">(.*?)</pre>', run.stdout.decode(), re.S)[1]))
    assert facts["title"] == "Counterfactual explanation"
    assert ODD_NAME in facts["text"]
    assert ODD_LEVEL in facts["text"]
    assert facts["markup"] == facts["overflow"] == 0
    assert len(facts["images"]) == 8
    assert min(facts["images"]) > 300


def test_without_matplotlib_only_the_plots_are_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    loan_explainer().explain(loans()).to_html(str(tmp_path / "page.html"), by="opened")
    page = unescape((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert 'pip install "skdce[plot]"' in page
    assert "<img" not in page
    assert "2020-01-" in page


def test_a_missing_folder_is_reported(tmp_path):
    with pytest.raises(FileNotFoundError, match="folder"):
        odd_explanation().to_html(tmp_path / "absent" / "page.html")


def test_opens_with_sentences_and_names_the_models_library(tmp_path, gaussian):
    X, model = (
        gaussian[0][:200],
        make_pipeline(StandardScaler(), lightgbm.LGBMClassifier(n_estimators=10, verbose=-1)),
    )
    dce = DistributionalCounterfactual(model.fit(*gaussian), Rate(at_least=Shift(0.1)), random_state=0)
    dce.fit(X).explain(X).to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    opening = re.findall("<strong>(.*?)</strong>", page.split("<h2>")[0])
    assert opening == [
        "The question.",
        "The answer.",
        "What to change.",
        "What it costs.",
        "How sure we are.",
    ]
    assert re.search(f"lightgbm</th><td[^>]*>{lightgbm.__version__}<", page)
