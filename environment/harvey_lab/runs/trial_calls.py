"""`doctor`'s trial calls. Each says what answered, or raises a `LabError` with the remedy."""

from harvey_lab.errors import LabError
from harvey_lab.models.address import Judge
from harvey_lab.models.client import TRIAL, Client, try_out
from harvey_lab.models.failures import AccountError, remedy
from harvey_lab.models.messages import Message, Request
from harvey_lab.runs.evaluate import RunRequest
from harvey_lab.scoring.judge.state import JudgeState
from harvey_lab.scoring.judge.trial_calls import try_judge
from harvey_lab.settings import Settings
from lab_tools.schemas import tool_schemas

_ASK_FOR_A_CALL = Message("user", "This only checks the connection. Use the `bash` tool to run `true`.")
_NO_CALL = (
    "It made no tool call when asked for one. A self-hosted server needs its tool-call parser: "
    "--enable-auto-tool-choice and --tool-call-parser for vLLM, --jinja for llama.cpp."
)


async def try_model(run: RunRequest) -> str:
    """With the tools, since some models are refused only with them."""
    assert run.address is not None
    settings, url, key_var = run.settings, run.address.base_url, run.address.key_var
    client = Client(run.address.endpoint())
    tools = tool_schemas(settings.bash_timeout, settings.max_output_chars)[:1]
    request = Request([Message("system", "You have tools."), _ASK_FOR_A_CALL], tools, {"max_tokens": 1024})
    try:
        reply = await try_out(client, request, timeout=settings.model_timeout, waits=settings.model_retry_waits[:2])
    except AccountError as refusal:
        raise LabError(f"{refusal} {remedy(refusal, run.model, url, key_var)}") from None
    said = f"{reply.model or run.model} answered on the {client.api(request)} API."
    return said if reply.message.tool_calls or reply.finish != "stop" else f"{said}\n{_NO_CALL}"


async def try_one_judge(name: str, judge: Judge, settings: Settings) -> str:
    state = JudgeState(name, judge)
    reply = await try_judge(state, settings)
    return f"{reply.model or name} answered on the {state.client.api(state.request(TRIAL))} API."
