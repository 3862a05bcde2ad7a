"""Two outside agents' far ends: an MCP client that plays a list of calls, and a scripted model for the Codex CLI.

python outside.py calls FILE.json      as an --agent-command
python outside.py codex FILE.json COMMAND...    serves the model, and runs COMMAND
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

USAGE = {"input_tokens": 2000, "input_tokens_details": {"cached_tokens": 1000}, "output_tokens": 100}


def request(method, params, token):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    headers["Accept"] = "application/json, text/event-stream"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return json.load(direct.open(urllib.request.Request(os.environ["HARVEY_LAB_MCP_URL"], body, headers)))["result"]
    except urllib.error.HTTPError as error:
        return error.code


def play_calls(steps):
    """Prints a JSON line for a wrong token, one for the tools' names, and one for each result."""
    token = os.environ["HARVEY_LAB_MCP_TOKEN"]
    print(request("tools/list", {}, "wrong"))
    print(json.dumps([tool["name"] for tool in request("tools/list", {}, token)["tools"]]))
    for step in steps:
        print(json.dumps(request("tools/call", {"name": step["tool"], "arguments": step["arguments"]}, token)))


def run_with_model(steps, command):
    """Needs a network namespace of its own, whose loopback it brings up."""
    from loopback import Loopback

    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP

    def serve(http, data):
        turn = sum(item.get("type") == "function_call_output" for item in json.loads(data)["input"])
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        if turn < len(steps):
            item = {"type": "function_call", "call_id": f"call_{turn}", "namespace": "mcp__lab"}
            item |= {"name": steps[turn]["tool"], "arguments": json.dumps(steps[turn]["arguments"])}
        response = {"id": f"response_{turn}"}
        events = [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response | {"usage": USAGE | {"total_tokens": 2100}}},
        ]
        body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        http.send_whole(200, body, "text/event-stream")

    return subprocess.run(command, env={**os.environ, "OPENAI_BASE_URL": Loopback(serve).base_url}).returncode


if __name__ == "__main__":
    mode, file, *rest = sys.argv[1:]
    steps = json.loads(Path(file).read_text())
    sys.exit(play_calls(steps) if mode == "calls" else run_with_model(steps, rest))
