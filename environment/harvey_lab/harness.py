"""Our agent loop as a Verifiers harness."""

import verifiers.v1 as vf
from pydantic import JsonValue

from harvey_lab.agent.baselines import BASELINES
from harvey_lab.agent.compaction import CompactingHistory
from harvey_lab.agent.history import History
from harvey_lab.agent.loop import play
from harvey_lab.agent.model_calls import Model
from harvey_lab.agent.routes import Direct, Intercepted, Route, Training
from harvey_lab.agent.trace_state import rollout_of
from harvey_lab.errors import SandboxLostError
from harvey_lab.models.endpoints import Endpoint, team_header
from harvey_lab.models.failures import AccountError, CallFailedError, remedy
from harvey_lab.models.messages import ApiChoice
from harvey_lab.rollout.live import LiveRollout
from harvey_lab.verifiers_internals import Trace, resolve_api_key, resolve_headers


class HarveyLabHarnessConfig(vf.HarnessConfig):
    """How the model is called. The loop's limits are among the task's settings, where `vf-replay` keeps them."""

    api: ApiChoice = "auto"
    """`chat`, `responses` or `anthropic`. The training client always takes `chat`."""
    direct: bool = False
    """Call the provider, and not the interception server, whose own limits then do not apply. `eval run` sets this."""
    sampling: dict[str, JsonValue] | None = None
    """For `direct`: the fields as they were typed, in place of Verifiers' sampling config, which renames some."""


class ProviderRefusal(vf.ProviderError):
    """The provider will refuse every rollout until the user acts."""


class HarveyLabHarness(vf.Harness[HarveyLabHarnessConfig]):
    APPENDS_SYSTEM_PROMPT = True
    # Commands run in our own sandbox, never in Verifiers' runtime.
    EXECUTES_CODE = False
    NEEDS_CONTAINER = False

    async def launch(
        self,
        ctx: vf.ModelContext,
        trace: Trace,
        runtime: vf.Runtime,
        endpoint: str,
        secret: str,
        mcp_urls: dict[str, str],
        data: vf.TaskData,
    ) -> vf.ProgramResult:
        rollout = rollout_of(trace)
        if rollout.needs_model:
            route = self._route(ctx, trace, rollout.settings.model_timeout, endpoint, secret)
            try:
                await play(rollout, await _history(rollout, route, trace, is_baseline=ctx.model in BASELINES))
            except SandboxLostError as error:
                raise vf.SandboxError(str(error)) from error
            except AccountError as error:
                advice = remedy(error, ctx.model, ctx.client.base_url, ctx.client.api_key_var)
                message = f"The model's provider refused ({error}). {advice}"
                raise ProviderRefusal(message, status_code=error.status or 502) from error
            except CallFailedError as error:
                raise vf.ProviderError(str(error), status_code=error.status or 502) from error
        if rollout.stop_reason:
            trace.stop(rollout.stop_reason)
        return vf.ProgramResult(exit_code=0, stdout="", stderr="")

    def _route(self, ctx: vf.ModelContext, trace: Trace, timeout: float, url: str, secret: str) -> Route:
        config, client = self.config, ctx.client
        headers = team_header(client.base_url, client.api_key_var) | resolve_headers(client)
        api = "chat" if ctx.model in BASELINES else config.api
        endpoint = Endpoint(ctx.model, client.base_url, resolve_api_key(client), api, headers)
        sampling = ctx.sampling.model_dump(exclude_none=True)
        if client.type == "train":
            return Training(endpoint, trace, sampling, timeout, url, secret)
        if config.direct:
            return Direct(endpoint, trace, sampling if config.sampling is None else config.sampling, timeout)
        return Intercepted(endpoint, trace, sampling, timeout, url, secret)

    async def cleanup(self, trace: Trace, runtime: vf.Runtime) -> None:
        """Verifiers calls this however the rollout ends, so it frees a sandbox that `finalize` never reached."""
        if rollout := getattr(trace.state, "rollout", None):
            await rollout.close()


async def _history(rollout: LiveRollout, route: Route, trace: Trace, *, is_baseline: bool) -> History:
    settings, model = rollout.settings, Model(rollout, route, is_free=is_baseline)
    compacts = settings.context == "compact"
    if is_baseline or not rollout.tools or not (compacts or settings.reminders):
        return History(rollout, model, None)
    window = await model.context_window()
    return CompactingHistory(rollout, model, window, trace) if compacts else History(rollout, model, window)
