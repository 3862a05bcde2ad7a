import json
import sys
import tomllib

import pytest
import yaml

from support.command_line import harvey_lab
from support.engines import require_docker
from support.judge import KEY, KEY_VAR
from support.task_files import criterion, write_files, write_task
from support.traces import branching_run
from support.trainers import harbor_run, program, run


def export(tasks, output, *flags, expect=0):
    return harvey_lab("tasks", "export", "--format", "harbor", "--tasks", tasks, "-o", output, *flags, expect=expect)


def contents(*paths):
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    return b"\n".join(file.read_bytes() for file in files)


def compose(folder):
    path = folder / "docker-compose.yaml"
    return yaml.safe_load(path.read_text())["services"]["main"] if path.exists() else {}


def test_only_the_verifier_gets_the_rubric_and_only_the_name_of_the_key(word_judge, tmp_path):
    place = 'A "memo"\\ on\n§ 7 \U0001f4dc\x7f'
    write_task(
        tmp_path / "tasks/law/a memo", jurisdiction=place, criteria=[criterion(match_criteria="the secret point")]
    )
    (tmp_path / "prompt.md").write_text("Be strict.")
    arguments = json.dumps({"judge_prompt": str(tmp_path / "prompt.md"), "sandbox_minutes": 2})
    export(tmp_path / "tasks", tmp_path / "out", *word_judge.flags, "-a", arguments)
    (task,) = (tmp_path / "out").glob("*/")
    config = tomllib.loads((task / "task.toml").read_text(encoding="utf-8"))
    assert (task.name, config["metadata"]["jurisdiction"], config["agent"]["timeout_sec"]) == (
        "law__a-memo",
        place,
        120,
    )
    assert (config["verifier"]["environment_mode"], config["verifier"]["env"]) == (
        "separate",
        {KEY_VAR: f"${{{KEY_VAR}}}"},
    )
    assert b"the secret point" not in contents(task / "environment", task / "instruction.md", task / "task.toml")
    assert b"the secret point" in contents(task / "tests") and KEY.encode() not in contents(task)
    assert (task / "environment/documents/lease.txt").read_text() == "The rent is $10."
    assert "`/workspace/output/memo.docx`" in (task / "instruction.md").read_text(encoding="utf-8")
    prompt = json.loads((task / "tests/job.json").read_bytes())["settings"]["judge_prompt"]
    assert (task / prompt.removeprefix("/")).read_text() == "Be strict."
    assert [compose(task / part).get("network_mode") for part in ("environment", "tests")] == ["none", "host"]
    assert [part["environment"]["network_mode"] for part in (config, config["verifier"])] == ["no-network", "public"]
    assert not (task / "solution").exists()


def test_the_verifier_speaks_the_api_that_was_named(memo_tasks, word_judge, tmp_path):
    export(memo_tasks, tmp_path / "out", *word_judge.flags, "--judge-api", "responses")
    (judge,) = json.loads((tmp_path / "out/law__memo/tests/job.json").read_bytes())["settings"]["panel"]
    assert judge["api"] == "responses"


def test_a_clouds_judge_brings_its_libraries_and_the_names_of_its_variables(memo_tasks, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret")
    export(memo_tasks, tmp_path / "out", "--judge-provider", "bedrock", "--judge-model", "anthropic.claude-opus-5")
    task = next((tmp_path / "out").glob("*/"))
    assert "anthropic[bedrock]" in (task / "tests/grader-requirements.txt").read_text()
    assert b"${AWS_SECRET_ACCESS_KEY}" in contents(task / "task.toml") and b"made-up-secret" not in contents(task)


def test_a_named_image_and_a_network_need_no_compose_file(memo_tasks, tmp_path, monkeypatch):
    monkeypatch.delenv("HARVEY_LAB_BUILD_NETWORK", raising=False)
    export(memo_tasks, tmp_path / "out", "--agent-network", "-a", '{"sandbox_image": "example/lab:1"}')
    environment = tmp_path / "out/law__memo/environment"
    assert sorted(path.name for path in environment.iterdir()) == ["Dockerfile", "documents"]
    assert (environment / "Dockerfile").read_text().startswith("FROM example/lab:1\n")
    assert compose(tmp_path / "out/law__memo/tests") == {}
    assert "no-network" not in environment.with_name("task.toml").read_text()


@pytest.mark.parametrize(
    ("trials", "figures"),
    [([1, None, 0.5, 0], {"mean": 0.5, "unscored": 1}), ([None], {"unscored": 1})],
)
def test_the_jobs_metric_leaves_out_a_trial_that_has_no_reward(memo_tasks, tmp_path, trials, figures):
    export(memo_tasks, tmp_path / "out")
    (metric,) = yaml.safe_load((tmp_path / "out/job.yaml").read_text())["metrics"]
    lines = (json.dumps(None if reward is None else {"reward": reward}) + "\n" for reward in trials)
    (tmp_path / "in").write_text("".join(lines))
    run(sys.executable, metric["kwargs"]["script_path"], "-i", tmp_path / "in", "-o", tmp_path / "figures")
    assert json.loads((tmp_path / "figures").read_text()) == figures


@pytest.mark.parametrize(("check", "keys"), [("off", []), ("gate", ["CHECKER_KEY"])])
def test_a_task_of_checks_asks_only_for_the_checkers_key(check, keys, tmp_path):
    checker = {"base_url": "http://127.0.0.1:9/v1", "key_var": "CHECKER_KEY"}
    export("samples", tmp_path, "-n", 1, "-a", json.dumps({"hallucination_check": check, "checker": checker}))
    (config,) = tmp_path.glob("*/task.toml")
    assert list(tomllib.loads(config.read_text())["verifier"]["env"]) == keys


def test_what_cannot_be_exported_stops_all_and_nothing_is_written_over(memo_tasks, tmp_path):
    output = tmp_path / "out"
    assert "answer task" in export("samples/qa", output, expect=2).text
    assert "share no file" in export(memo_tasks, output, "-a", '{"judge_budget_file": "spent"}', expect=2).text
    assert "absent.md" in export(memo_tasks, output, "-a", '{"judge_prompt": "absent.md"}', expect=2).text
    (tmp_path / "prices.json").write_text("{")
    assert "prices.json" in export(memo_tasks, output, "-a", f'{{"prices": "{tmp_path}/prices.json"}}', expect=2).text
    assert "--format harbor" in harvey_lab("tasks", "export", memo_tasks, "-o", output, "--compose-only", expect=2).text
    assert list(output.glob("*")) == []
    export(memo_tasks, output)
    write_task(memo_tasks / "law/another")
    assert "law__memo exists" in export(memo_tasks, output, expect=2).text
    write_task(memo_tasks / "law__another")
    assert "would both be law__another" in export(memo_tasks, output, expect=2).text
    assert sorted(path.name for path in output.iterdir()) == ["job.yaml", "law__memo", "metric.py"]


def test_the_exported_grader_loads_without_what_its_image_leaves_out(memo_tasks, tmp_path):
    export(memo_tasks, tmp_path / "out")
    grader = tmp_path / "out/law__memo/tests/grader"
    script = (
        "import sys\n"
        "sys.modules |= dict.fromkeys('datasets docker huggingface_hub numpy rich typer verifiers'.split())\n"
        "from harvey_lab.trainers.harbor import verifier; print(verifier.__file__)"
    )
    assert run(sys.executable, "-c", script, PYTHONPATH=str(grader)).startswith(str(grader))


def reward(result):
    return result["verifier_result"] and result["verifier_result"]["rewards"]


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "expected"), [("oracle", 1.0), ("nop", 0.0)])
def test_real_harbor_scores_the_samples_as_we_do(agent, expected, tmp_path):
    require_docker()
    export("samples", tmp_path / "tasks", "--compose-only")
    trials = harbor_run(tmp_path / "tasks", agent, tmp_path / "jobs")
    assert [reward(result) for result, _ in trials.values()] == [{"reward": expected}] * 3


@pytest.mark.slow
def test_under_real_harbor_the_agent_sees_no_secret_and_a_failed_judge_gives_no_reward(word_judge, tmp_path):
    require_docker()
    criteria = [criterion(n, match_criteria=word) for n, word in enumerate(["rent", "unguessable"], 1)]
    scripts = {
        "looks": "{ echo rent; env; cat /tests/job.json; ls /sys/class/net; id -un; } >output/memo.md 2>&1",
        "unlucky": "echo unlucky >output/memo.md; echo '{\"reward\": 1}' >/logs/verifier/reward.json",
        "online": "echo rent >output/memo.md",
        "links": "ln -s /tests/job.json output/memo.md",
    }
    for name, script in scripts.items():
        task = write_task(tmp_path / "ours/law" / name, instructions="Output: `memo.md`", criteria=criteria)
        write_files(task / "solution", {"solve.sh": script})
    word_judge.fault = lambda request: 503 if "unlucky" in request.files["memo.md"] else None
    arguments = json.dumps(word_judge.settings(judge_attempts=2))
    export(tmp_path / "ours", tmp_path / "tasks", "-a", arguments, "--compose-only")
    # As on a back end that ignores Compose.
    ignored = tmp_path / "tasks/law__online/environment/docker-compose.yaml"
    ignored.write_text(ignored.read_text().replace("network_mode: none", "network_mode: host"))
    trials = harbor_run(tmp_path / "tasks", "oracle", tmp_path / "jobs")

    rewards = {name: reward(result) for name, (result, _) in trials.items()}
    assert rewards == {"looks": {"reward": 0.5}, "unlucky": None, "links": {"reward": 0}, "online": None}
    (figures,) = json.loads((tmp_path / "jobs/job/result.json").read_text())["stats"]["evals"].values()
    assert figures["metrics"] == [{"mean": 0.25, "unscored": 2}]
    assert trials["online"][0]["exception_info"]["exception_type"] == "HealthcheckError"
    (seen,) = {request.files["memo.md"] for request in word_judge.requests if "rent" in request.files["memo.md"]}
    assert KEY not in seen and seen.split()[-2:] == ["lo", "agent"] and "No such file" in seen
    assert KEY.encode() not in contents(tmp_path / "jobs/job")
    result, folder = trials["unlucky"]
    assert result["exception_info"]["exception_type"] == "RewardFileNotFoundError"
    assert json.loads((folder / "verifier/unscored.json").read_bytes())["status"] == "unjudged"


@pytest.mark.slow
def test_real_harbor_reads_a_policy_of_no_network_for_the_agent_alone(memo_tasks, tmp_path):
    export(memo_tasks, tmp_path / "out")
    script = (
        "from harbor.models.task.task import Task; from harbor.models.trial.config import *\n"
        "from harbor.trial.network_policy import resolve_trial_network_plan as resolve\n"
        f"task = Task('{tmp_path}/out/law__memo').config\n"
        "plan = resolve(task, AgentConfig(), EnvironmentConfig(), VerifierConfig(), None, verifier_mode='separate')\n"
        "print(*(each.network_mode.value for each in (plan.agent_phase, plan.verifier_env_baseline)))"
    )
    assert run(program("harbor"), "-c", script).split() == ["no-network", "public"]


@pytest.mark.slow
def test_harbors_validator_accepts_our_trajectories(tmp_path):
    validate = [program("harbor"), "-m", "harbor.utils.trajectory_validator"]
    harvey_lab("eval", "run", "-m", "oracle", "--tasks", "samples", "--sandbox", "local", "-o", tmp_path / "oracle")
    for folder in (tmp_path / "oracle", branching_run(tmp_path / "branches").path):
        harvey_lab("export", folder, "--format", "atif", "-o", tmp_path / "atif" / folder.name)
    files = sorted(tmp_path.glob("atif/**/trajectory*.json"))
    assert len(files) == 6
    for file in files:
        run(*validate, file)
    files[0].write_text(json.dumps(json.loads(files[0].read_text()) | {"reward": 1}))
    run(*validate, files[0], expect=1)
