"""Play one rollout with the Codex CLI, over MCP, and report what each of its calls used.

harvey-lab eval run --tasks samples -m codex --agent-tools mcp --agent-env OPENAI_API_KEY \
    --agent-command "python3 $PWD/examples/codex/run.py gpt-6-sol"
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path


def report_usage(home: Path, model: str) -> None:
    """Copy each call's tokens from Codex's session log. Its own summary comes only at the end, as one sum."""
    lines = (line for log in home.glob("sessions/**/*.jsonl") for line in log.read_bytes().split(b"\n")[:-1])
    counts = (json.loads(line)["payload"].get("info") for line in lines if b'"type":"token_count"' in line)
    # It repeats a count when nothing has been added.
    calls = {info["total_token_usage"]["total_tokens"]: info["last_token_usage"] for info in counts if info}
    with open(os.environ["HARVEY_LAB_USAGE"], "r+") as file:
        for used in list(calls.values())[len(file.readlines()) :]:
            tokens = {name: used[name] for name in ("input_tokens", "output_tokens")}
            print(json.dumps({"model": model, "cached_tokens": used["cached_input_tokens"], **tokens}), file=file)


def main(model: str) -> int:
    home = Path(".codex").absolute()
    home.mkdir()
    shutil.copy(Path(__file__).with_name("config.toml"), home)
    addresses = {
        "model_providers.lab.base_url": os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1"),
        "mcp_servers.lab.url": os.environ["HARVEY_LAB_MCP_URL"],
    }
    command = ["codex", "exec", "--strict-config", "--skip-git-repo-check", "--json", "--model", model, "-"]
    command += [f"--config={name}={json.dumps(url)}" for name, url in addresses.items()]
    environment = {**os.environ, "CODEX_HOME": str(home)}
    with (
        open(os.environ["HARVEY_LAB_INSTRUCTIONS"]) as prompt,
        subprocess.Popen(command, stdin=prompt, stdout=subprocess.PIPE, text=True, env=environment) as codex,
    ):
        for event in codex.stdout or ():
            print(event, end="", file=sys.stderr, flush=True)
            if (item := json.loads(event).get("item", {})).get("type") == "agent_message":
                print(item["text"])  # For an answer task, this is the reply.
            report_usage(home, model)
    report_usage(home, model)
    return codex.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
