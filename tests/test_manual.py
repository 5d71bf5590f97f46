"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

from streamer.events import Event

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("python.md", "python")), {})

    assert capsys.readouterr().out.startswith("temp is 65, expected 4")


def test_the_example_event_is_valid():
    (example,) = blocks("events.md", "json")

    assert Event.model_validate_json(example).fields[0].name == "temp"


def test_links_lead_to_files_and_headings():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
                assert anchor in [h.lower().replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )
