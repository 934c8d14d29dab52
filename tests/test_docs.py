"""The manual's examples run, in the order of the README's table, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
TABLE = README.read_text().partition("## Documentation")[2]
PAGES = [README, *(ROOT / each for each in re.findall(r"\((docs/\S+\.md)\)", TABLE))]


def test_every_example_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    names, blocks = {}, 0
    for page in dict.fromkeys(PAGES):
        for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
            blocks += 1
            if language == "python":
                exec(compile(code, str(page), "exec"), names)
            for line in code.splitlines() if language == "sh" else ():
                done = cli(*shlex.split(line)[1:])
                assert done.code == 0, f"{page.name}: {line}\n{done.err}"
    assert blocks > 15


def test_every_page_is_listed_and_every_link_leads_to_a_file():
    assert set(PAGES[1:]) == set(ROOT.glob("docs/*.md"))
    for page in PAGES:
        for target in re.findall(r"\]\(([^)]+)\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
