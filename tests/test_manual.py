import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
LESSONS = sorted((ROOT / "experiments/lessons").glob("0*.py"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_holds_its_claims_and_draws_its_figures_and_its_answers_are_right(
    lesson, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with np.printoptions():  # a lesson may change them
        runpy.run_path(str(lesson.parent / "solutions" / lesson.name))  # which runs the lesson
    plt.close("all")
    figures = [*tmp_path.glob(f"{lesson.name[:3]}*.png")]
    assert len(figures) == lesson.read_text(encoding="utf-8").count(".savefig(") > 0
    assert all(figure.stat().st_size > 10_000 for figure in figures)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda path: path.stem)
def test_examples_run_and_print_what_their_comments_say(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "".join(examples(page))
    exec(code, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in [*PAGES, ROOT / "experiments/README.md"]:
        links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
        for path, anchor in links:
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to #{anchor}"
