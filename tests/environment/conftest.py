import pytest

from support.browser import chromium, strict_page
from support.judge import ScriptedJudge
from support.model import ScriptedModel, call
from support.task_files import criterion, write_task


@pytest.fixture
def memo_tasks(tmp_path):
    """One task, `law/memo`, whose four criteria each ask for a word in `memo.md`."""
    criteria = [criterion(n, match_criteria=word) for n, word in enumerate(["rent", "notice", "deposit", "repair"], 1)]
    write_task(tmp_path / "tasks/law/memo", instructions="Write a memo. Output: `memo.md`", criteria=criteria)
    return tmp_path / "tasks"


@pytest.fixture
def word_judge():
    """Passes a criterion whose text is in a deliverable."""
    with ScriptedJudge(lambda criterion, files: criterion.match_criteria in "".join(files.values())) as judge:
        yield judge


@pytest.fixture
def memo_model():
    """Earns 0.75 on `memo_tasks`."""
    with ScriptedModel([call("write", file_path="output/memo.md", content="rent, notice and deposit")]) as model:
        yield model


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with strict_page(browser) as page:
        yield page
