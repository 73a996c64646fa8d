import re
from pathlib import Path

import pytest

PROJECT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "page", ["tracking", "ratings", "playing", "extending", "archives", "jobs", "games", "ppo"]
)
def test_the_examples_run(page, python, tmp_path):
    blocks = re.findall(
        r"```python\n(.*?)```", (PROJECT / f"docs/{page}.md").read_text(), re.DOTALL
    )
    (tmp_path / "example.py").write_text("\n".join(blocks))
    assert python("example.py", cwd=tmp_path).stdout


def test_every_link_leads_somewhere():
    for page in [PROJECT / "README.md", *PROJECT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
