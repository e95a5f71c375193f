import re
import runpy
import shlex
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from rulesight import api
from rulesight.cli.parser import build_parser

ROOT = Path(__file__).parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
NEEDS_MORE = "--scheduler", "--pattern", "STACKS", "--wandb"  # than the examples here; each has tests of its own


def blocks(page, *languages):
    return re.findall(f"```({'|'.join(languages)})\n(.*?)```", PAGES[page], re.DOTALL)


def commands(text):
    lines = (
        shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines() if "rulesight " in line
    )
    return [words[words.index("rulesight") + 1 :] for words in lines if "rulesight" in words]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_and_commands_parse(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    for _, text in blocks(page, "sh", "text"):
        for words in commands(text):
            build_parser().parse_args(words)


@pytest.mark.parametrize(("heading", "folder"), [("segment", "tasks/segment"), ("io", "io")])
def test_the_tables_of_rooms_agree_with_the_tree(heading, folder):
    section = PAGES["docs/architecture.md"].split(f"## The rooms of `{heading}`")[1].split("\n## ")[0]
    rooms = {path.parent.name for path in (ROOT / "src/rulesight" / folder).glob("*/__init__.py")}
    assert set(re.findall(r"^\| `(\w+)` \|", section, re.M)) == rooms


def test_the_example_of_measuring_runs(capsys):
    exec(blocks("docs/measuring.md", "python")[0][1], {})
    assert "c1_ratio" in capsys.readouterr().out


def test_the_reference_is_current():
    assert runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"]() == PAGES["docs/reference.md"]


@pytest.fixture
def hurried(monkeypatch, tmp_path, tiny):
    """Train for two steps, on few scenes, and with tiny models in place of those on the hub."""
    train = api.train
    hub = {"facebook/dinov2-small": tiny("dinov2"), "microsoft/resnet-18": tiny("resnet")}

    def briefly(config, **settings):
        if settings:
            return train(config, **settings, steps=2)
        changes = {"steps": 2}
        if config.task == "segment":
            changes |= {name: getattr(config, name).replace(scenes=8) for name in ("network", "policy")}
        elif config.task == "enhance":
            changes["images"] = 3
        if hasattr(config, "backbone"):
            changes["backbone"] = hub[config.backbone or "facebook/dinov2-small"]
        return train(config.replace(**changes))

    monkeypatch.setattr(api, "train", briefly)
    monkeypatch.chdir(tmp_path)


def follow(page, cli, languages=("sh", "python", "toml")):
    count = 0
    for language, text in blocks(page, *languages):
        if language == "toml":
            Path("nuclei.toml").write_text(text)
        elif language == "python":
            shutil.rmtree("RUN", ignore_errors=True)
            exec(text, {})
        for words in commands(text) if language == "sh" else ():
            if not any(word in words for word in NEEDS_MORE):
                cli(*words)
                count += 1
    assert count


@pytest.mark.parametrize("task", ["fewshot", "enhance", "locate", "forecast"])
def test_a_tasks_page_can_be_followed_from_top_to_bottom(task, hurried, cli):
    follow(f"docs/{task}.md", cli)


@pytest.mark.parametrize(
    "page",
    ["README.md", *(f"docs/{name}.md" for name in ("tutorial", "find", "segment", "learners", "training", "exports"))],
)
def test_the_examples_of_segment_run(page, hurried, cli):
    stored = Path(__file__).with_name("stored") / "format-1/segment"
    for folder in "IMAGES", "MORE_IMAGES", "images", "plates/monday", "DATA/images":
        shutil.copytree(stored / "input", folder, dirs_exist_ok=True)
    shutil.copytree(stored / "expected/labels", "DATA/labels")
    shutil.copy(stored / "input/0.png", "field.png")
    if page == "docs/exports.md":
        shutil.copytree(stored / "run", "RUN")
    follow(page, cli, ("sh", "toml") + ("python",) * (page in ("README.md", "docs/tutorial.md")))
    assert Path("sizes.png").exists() == (page == "docs/tutorial.md")


def test_the_page_on_python_can_be_followed(hurried, capsys):
    exec("".join(text for _, text in blocks("docs/python.md", "python")), {})
    assert "Time points 1 2" in capsys.readouterr().out


def test_the_notebook_shows_pictures_and_progress_and_learns_wider_outlines(tmp_path):
    notebook = nbformat.read(ROOT / "docs/example.ipynb", 4)
    client, shown = NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}), []
    process = client.process_message
    client.process_message = lambda message, *rest: shown.append(str(message["content"])) or process(message, *rest)
    client.execute()
    text = "".join(shown)
    assert all(each in text for each in ("24 objects; trust", "data:image/png", "</progress> labels"))
    before, after = map(
        float, re.search(r"before and after: ([\d.]+) ([\d.]+)", str(notebook.cells[-1].outputs)).groups()
    )
    assert after > before + 1
