"""The report and the CSV files, with class names and paths that look like code."""

import html
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

import gda_lightning
from gda_lightning.commands.study.amounts_figure import measured_efficient_size
from gda_lightning.store.files import write_csv
from tests.helpers import read_csv

NAMES = ["<img src=x onerror=document.title=1>", "=1+1", "{{ 7 * 7 }} $x$ é"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# Opens what the report holds, and writes down what the browser made of it.
PROBE = """<iframe src="study/report.html" width=360 onload="
const page = this.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
document.querySelector('pre').textContent = [
  all('img').filter((image) => !image.naturalWidth).length,
  all('img').filter((image) => image.naturalWidth > 100).length,
  page.documentElement.scrollWidth <= 360,
  page.querySelector('#train').textContent,
  ...all('#classes td:first-child').map((cell) => cell.textContent),
].join('\\n')"></iframe><pre></pre>"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, digits):
    folder = tmp_path_factory.mktemp("report")
    for label, name in enumerate(NAMES):
        (place := folder / "<b>my, 'set'" / name).mkdir(parents=True)
        for number, image in enumerate(digits.train.images[digits.train.labels == label][:30]):
            Image.fromarray(image[..., 0]).save(place / f"{number}.png")
    gda_lightning.study(
        *("generator=gaussian", "mG=60", "steps=6", "model.width=4", "trainer.accelerator=cpu"),
        *("augment=none", "optim.lr=0.1", "optim.weight_decay=0.01"),
        study={"seeds": 1, "folds": 2, "workers": 1, "minutes": None},
        data={"path": place.parent},
        out=folder / "study",
        cache=folder / "cache",
    )
    return folder


@pytest.mark.slow
def test_the_page_escapes_names_and_refers_to_no_other_file(folder):
    page = (folder / "study" / "report.html").read_text(encoding="utf-8")
    assert all(f"<td>{html.escape(name)}</td>" in page for name in NAMES)
    assert "<b>" not in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_a_phone_shows_every_picture_and_the_names_as_text(folder):
    (folder / "probe.html").write_text(PROBE)
    options = "headless no-sandbox disable-gpu no-first-run disable-background-networking"
    options += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    command = [CHROMIUM, *(f"--{option}" for option in options.split())]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={Path.cwd()}"]
    dom = subprocess.check_output(
        [*command, (folder / "probe.html").as_uri()], timeout=120
    ).decode()
    found = html.unescape(dom.split("<pre>")[1].split("</pre>")[0])
    broken, large, fits, line, *names = found.split("\n")
    assert (broken, large, fits, names) == ("0", "5", "true", NAMES)
    assert "<b>my, " in line


def test_a_spreadsheet_sees_no_formula():
    texts = ["=1+1", "+a", "-a", "@a", " =a", "\ta", "-1", 'a,"b"\n']
    write_csv(Path("table.csv"), [{"label": text, "gain": -0.5} for text in texts])
    expected = [f"'{text}" for text in texts[:6]] + texts[6:]
    assert read_csv("table.csv") == [{"label": text, "gain": "-0.5"} for text in expected]


def test_the_measured_terms_cross_where_their_lines_do_on_a_log_scale():
    terms = {10: (0.0, 0.2), 1000: (0.3, 0.1)}
    rows = [
        {"m_G": size, "mixing": "proportional", "divergence": divergence, "mixed": mixed}
        for size, (divergence, mixed) in terms.items()
    ]
    assert measured_efficient_size(rows) == 100
    assert measured_efficient_size(rows[:1]) is None
