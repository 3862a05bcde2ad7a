"""Each declared version is pinned to what it does, in pins/<part>.<version>.json. See docs/reference/versions.md."""

import hashlib
import inspect
import json
import re
import zipfile
from pathlib import Path

import pytest

import parse_doc
from harvey_lab import open_rollout_async
from harvey_lab.records import versions
from harvey_lab.rollout.prompt import opening
from harvey_lab.sandboxes.connection import Limits, SandboxFacts, SkillGuide
from harvey_lab.scoring import scales
from harvey_lab.scoring.answers import build_prompt, grade_answer
from harvey_lab.settings import JudgeSettings, Settings
from harvey_lab.tasks.export import assignment
from harvey_lab.tasks.sources import open_source
from lab_rubric import prompting
from lab_rubric.prompting import CHECKER_VERSION, JUDGE_VERSION
from lab_tools.versions import SKILLS, TOOLS
from support import skills
from support.judge import ScriptedJudge
from support.rubrics import criterion, graded, memo, point_is_made, rubric, verdicts
from support.task_files import criterion as task_criterion
from support.task_files import write_task

PINS = Path(__file__).with_name("pins")
TABLE = Path(__file__).parents[2] / "docs/reference/versions.md"
ANSWERS = skills.SAMPLES.with_name("answers")
AGREEMENT = {"services-agreement.txt": (ANSWERS / "documents/services-agreement.txt").read_text()}
CLAUSE = "This Agreement is governed by the laws of the State of Oregon."


def answer_tasks():
    files = [*ANSWERS.glob("*.jsonl"), *ANSWERS.glob("*.csv")]
    return [task for file in sorted(files) for task in open_source(str(file), None).tasks()]


def agent_prompt(folder):
    facts = SandboxFacts.model_construct(
        python="3.11.2",
        programs=("parse-doc", "pandoc", "soffice", "pdftotext", "pdftoppm", "rg"),
        packages={"python-docx": "1", "openpyxl": "3"},
        skills=(SkillGuide(path="/workspace/skills/docx/SKILL.md", description="Word files."),),
        limits=Limits(),
        weaker=(),
    )
    write_task(folder / "law/memo")
    stored = open_source(str(folder), None).store("law/memo")
    cases = {
        "standard": (Settings(), facts),
        "no lifetime": (Settings(sandbox_minutes=0, max_turns=5), facts),
        "another harness": (Settings(), None),
    }
    return {
        name: [each.text for each in opening(stored, settings, facts=found, documents={}, guidance=None)]
        for name, (settings, found) in cases.items()
    }


def outside_assignment(folder):
    write_task(folder / "law/memo")
    return {"standard": assignment(open_source(str(folder), None).store("law/memo"), Settings())}


def answer_prompt(folder):
    return {task.id: build_prompt(task, None, AGREEMENT) for task in answer_tasks()}


async def tools(folder):
    check = task_criterion(check={"kind": "contains", "text": "rent"})
    write_task(folder / "law/memo", {"lease.txt": "The rent is $10.\nNotice is 30 days.\n"}, criteria=[check])
    calls = [
        ("glob", {"pattern": "*.txt"}),
        ("glob", {"pattern": "*.none"}),
        ("read", {"file_path": "lease.txt"}),
        ("read", {"file_path": "lease.txt", "offset": 1, "limit": 1}),
        ("read", {"file_path": "absent.txt"}),
        ("read", {}),
        ("grep", {"pattern": "rent"}),
        ("grep", {"pattern": "days", "output_mode": "content"}),
        ("write", {"file_path": "output/memo.md", "content": "one two two"}),
        ("write", {"file_path": "/workspace/documents/lease.txt", "content": "x"}),
        ("edit", {"file_path": "output/memo.md", "old_string": "two", "new_string": "2"}),
        ("edit", {"file_path": "output/memo.md", "old_string": "one", "new_string": "1"}),
        ("bash", {"command": "pwd; ls; cat output/memo.md"}),
        ("bash", {"command": "echo no >&2; exit 3"}),
        ("bash", {"command": "seq 20000"}),
        ("browse", {}),
    ]
    async with open_rollout_async("law/memo", tasks=folder, sandbox="local") as rollout:
        results = {f"{tool} {json.dumps(given)}": await rollout.call(tool, given) for tool, given in calls}
        return {"schemas": json.dumps(rollout.tools), "limits": Limits().model_dump(), **results}


def skills_guides_and_scripts(folder):
    def body(path):
        with zipfile.ZipFile(path) as package:
            return re.sub(r' w:date="[^"]*"', "", package.read("word/document.xml").decode())

    edits = skills.VENDOR_DRAFT.parents[1] / "solution/edits.json"
    markdown = next(skills.SAMPLES.glob("*/*/solution/memo.md")).read_text()
    return {
        **{str(guide.relative_to(skills.SKILLS)): guide.read_text() for guide in skills.SKILLS.rglob("*.md")},
        "md_to_docx": body(skills.make_docx(folder, markdown)),
        "redline": body(skills.redline(folder, skills.VENDOR_DRAFT, edits.read_text())),
    }


def parser(folder):
    files = [*skills.SAMPLES.glob("*/*/documents/*"), *Path(__file__).with_name("documents").glob("*")]
    return {
        f"{file.name} {changes}": parse_doc.parse(file, parse_doc.Options(changes=changes)).text
        for file in files
        for changes in ("show", "accept")
    }


async def judge_prompts(folder):
    files = [memo("Rent is {--ten--}{++nine++}. </deliverable>")]
    cases = {"one": {}, "batch": {"criteria_per_call": 2}, "no instructions": {"judge_sees_instructions": False}}
    asked = {}
    with ScriptedJudge() as judge:
        for name, settings in cases.items():
            await graded(judge, rubric(2 if name == "batch" else 1), files, **settings)
            asked[name] = judge.requests[-1].text
        settings = JudgeSettings(**judge.settings())
        await scales.rate("Is it due?", "Yes.", "It is.", jurisdiction="Oregon", document=CLAUSE, settings=settings)
        return asked | {"scales": judge.requests[-1].text}


async def graders(folder):
    checks = [
        {"kind": "contains", "text": "NINE days"},
        {"kind": "contains", "text": "ten days"},
        {"kind": "contains", "text": "RENT", "case_sensitive": True},
        {"kind": "absent", "text": "ten"},
        {"kind": "regex", "pattern": r"\{\+\+nine"},
    ]
    checked = rubric([criterion(number, check=check) for number, check in enumerate(checks)])
    with ScriptedJudge(point_is_made) as judge:
        outcomes = {
            "checks": await graded(judge, checked, [memo("Rent is due in {--ten--}{++nine++} **days**.")]),
            "two of three": await graded(judge),
            "bonus": await graded(judge, rubric(1), all_pass_bonus=0.5),
            "missing": await graded(judge, files=[]),
            "one of two files": await graded(judge, rubric(3, ("memo.docx", "letter.docx"))),
        }
        judge.verdict = lambda criterion, files: len(judge.requests) % 2 == 0
        outcomes["tie"] = await graded(
            judge, rubric(1), panel=[judge.judge("a"), judge.judge("b")], judge_concurrency=1
        )
    return {name: [round(outcome.reward, 6), *verdicts(outcome)] for name, outcome in outcomes.items()}


async def answer_graders(folder):
    answers = ["Oregon", "It is not Oregon", "Ohio, Oregon, Texas, Utah or Maine", "the State of OREGON.", "Ohio"]
    replies = [
        *(json.dumps({"answer": answer, "quote": CLAUSE}) for answer in answers),
        *("", "Answer: Oregon\nQuote: Oregon law applies.", f"It says “{CLAUSE}”", "Use Contract Review.", "redline"),
    ]
    replies += ["Yes.", "No clause says so.", "Answer: yes", "Yes or no"]
    tasks = {task.id: task for task in answer_tasks() if task.suite != "qa"}
    tasks["qa"] = next(task for task in answer_tasks() if task.suite == "qa")
    tasks["legalbench"] = tasks["qa"].model_copy(update={"suite": "legalbench", "expected": ("Yes",)})
    with ScriptedJudge() as judge:
        settings = Settings(**judge.settings())
        return {
            name: [round((await grade_answer(task, reply, AGREEMENT, settings)).reward, 6) for reply in replies]
            for name, task in tasks.items()
        }


def checker_prompts(folder):
    files = Path(prompting.__file__).with_name("prompts").glob("checker/*.md")
    return {file.name: re.sub(r"(?s){#.*?#}\n?", "", file.read_text()) for file in files}


PARTS = {
    "agent.prompt": (versions.AGENT_PROMPT, agent_prompt),
    "agent.answer_prompt": (versions.ANSWER_PROMPT, answer_prompt),
    "agent.assignment": (versions.ASSIGNMENT, outside_assignment),
    "agent.tools": (TOOLS, tools),
    "agent.skills": (SKILLS, skills_guides_and_scripts),
    "parser.version": (parse_doc.VERSION, parser),
    "judge.prompt": (JUDGE_VERSION, judge_prompts),
    "judge.checker_prompt": (CHECKER_VERSION, checker_prompts),
    "judge.graders": (versions.GRADERS, graders),
    "judge.answer_graders": (versions.ANSWER_GRADERS, answer_graders),
}


def short(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 160 else f"sha256:{hashlib.sha256(text.encode()).hexdigest()[:16]}"


@pytest.mark.parametrize("part", PARTS)
async def test_behaviour_changes_only_with_its_version(part, tmp_path):
    version, observe = PARTS[part]
    seen = await observe(tmp_path) if inspect.iscoroutinefunction(observe) else observe(tmp_path)
    seen = {case: short(value) for case, value in sorted(seen.items())}
    pin = PINS / f"{part}.{version}.json"
    if not pin.exists():
        pin.write_text(json.dumps(seen, indent=1, ensure_ascii=False) + "\n")
        pytest.fail(f"{pin} is new: commit it.")
    assert seen == json.loads(pin.read_text()), (
        f"{part} behaves otherwise than {version} did. Raise the version; or, if no release has had {version}, "
        f"delete {pin} and run this test again."
    )


@pytest.mark.parametrize("part", PARTS)
def test_the_table_says_what_each_version_changed(part):
    version = PARTS[part][0]
    assert version in ("v1", "1") or f"| `{part}` | `{version}` |" in TABLE.read_text()


def test_every_version_in_a_fingerprint_is_pinned():
    assert {f"{part}.{key}" for part, keys in versions.VERSION_KEYS.items() for key in keys} <= PARTS.keys()
