"""Our agent loop as a Verifiers harness, and the state through which the task hands it the rollout."""

from typing import Any

import verifiers.v1 as vf
from pydantic import BaseModel, PrivateAttr, model_validator

from harvey_lab.errors import ModelRefusedError, SandboxLostError
from harvey_lab.models.endpoints import Endpoint
from harvey_lab.models.failures import CallFailedError
from harvey_lab.models.messages import ApiChoice
from harvey_lab.models.passwords import set_aside
from harvey_lab.plugin.routes import Intercepted, Training
from harvey_lab.records.migration import without_retired
from harvey_lab.rollout.baselines import BASELINES
from harvey_lab.rollout.loop import play
from harvey_lab.rollout.rollout import Rollout
from harvey_lab.rollout.text_calls import UnparsedCallError
from harvey_lab.settings import NAME_A_SUB_MODEL
from harvey_lab.verifiers_internals import Trace, resolve_api_key, resolve_headers


class SavedConfig(BaseModel):
    """A config that Verifiers saves in its folders, and reads again for `--resume` and `vf-replay`."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, given: Any) -> Any:
        return without_retired(given) if isinstance(given, dict) else given


class RolloutState(vf.State):
    """Carries the rollout on a trace. It is never serialised."""

    _rollout: Rollout | None = PrivateAttr(None)

    @property
    def rollout(self) -> Rollout | None:
        return self._rollout

    def keep(self, rollout: Rollout | None) -> None:
        self._rollout = rollout


def rollout_of(trace: Trace) -> Rollout:
    if not isinstance(trace.state, RolloutState) or trace.state.rollout is None:
        raise vf.TaskError("This rollout was not set up by the harvey-lab taskset, which its harness needs.")
    return trace.state.rollout


class HarveyLabHarnessConfig(SavedConfig, vf.HarnessConfig):
    """How the model is called. The loop's limits are among the task's settings, where `vf-replay` keeps them."""

    api: ApiChoice = "auto"
    """`chat`, `responses` or `anthropic`. The training client always takes `chat`."""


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
        rollout, client = rollout_of(trace), ctx.client
        headers = resolve_headers(client)
        api = "chat" if ctx.model in BASELINES else self.config.api
        provider = Endpoint(
            ctx.model, set_aside(client.base_url), resolve_api_key(client), api, headers, key_var=client.api_key_var
        )
        sampling = ctx.sampling.model_dump(exclude_none=True)
        kind = Training if client.type == "train" else Intercepted
        if rollout.sub_model:
            if kind is Training and rollout.settings.asks_itself:
                raise vf.TaskError(NAME_A_SUB_MODEL)
            if ctx.model not in BASELINES:
                rollout.sub_model.use_model_under_test(provider, sampling)
        try:
            await play(rollout, kind(rollout, provider, sampling, trace=trace, url=endpoint, secret=secret))
        except SandboxLostError as error:
            raise vf.SandboxError(str(error)) from error
        except ModelRefusedError as error:
            raise ProviderRefusal(str(error), status_code=getattr(error.__cause__, "status", None) or 502) from error
        except (CallFailedError, UnparsedCallError) as error:
            raise vf.ProviderError(str(error), status_code=getattr(error, "status", None) or 502) from error
        if rollout.stop_reason:
            trace.stop(rollout.stop_reason)
        return vf.ProgramResult(exit_code=0, stdout="", stderr="")

    async def cleanup(self, trace: Trace, runtime: vf.Runtime) -> None:
        """Free a sandbox that `finalize` never reached. Verifiers calls this however the rollout ends."""
        if rollout := getattr(trace.state, "rollout", None):
            await rollout.close()
