"""Azure, Bedrock and Vertex: where each is, whose identity a call carries, and what its request looks like.

The SDKs' own cloud clients address, rewrite and sign each request. `transport` then sends it like any other.
"""

import base64
import json
import os
import re
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple
from urllib.parse import SplitResult, parse_qsl, urlsplit

from harvey_lab.models.endpoints import Cloud, Endpoint, HttpRequest, family, is_openai_reasoner
from harvey_lab.models.failures import AccountError, OutageError
from harvey_lab.models.messages import ApiChoice, ApiName, encode, json_object
from harvey_lab.models.passwords import masked, revealed

AWS_EVENT_STREAM = "application/vnd.amazon.eventstream"
_AWS_REGION = r"[a-z]{2}(?:-[a-z]+)+-\d"


class CloudFacts(NamedTuple):
    keys: tuple[str, ...]
    """The variables that may hold a key. With none set, the cloud's own library finds an identity."""
    identity: tuple[str, ...]
    """The variables from which that library, and this module, find the identity and its place."""
    library: str
    address_variable: str
    public_address: str
    """A pattern for the addresses that are the cloud's own, and no customer's."""


CLOUDS: dict[Cloud, CloudFacts] = {
    "azure": CloudFacts(
        ("AZURE_OPENAI_API_KEY", "ANTHROPIC_FOUNDRY_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        ("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET", "IDENTITY_HEADER", "OPENAI_API_VERSION"),
        "azure.identity",
        "AZURE_OPENAI_ENDPOINT",
        r"(?!)",
    ),
    "bedrock": CloudFacts(
        ("AWS_BEARER_TOKEN_BEDROCK",),
        ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_REGION"),
        "boto3",
        "AWS_REGION",
        rf"https://bedrock-(runtime\.{_AWS_REGION}\.amazonaws\.com|mantle\.{_AWS_REGION}\.api\.aws)(/\w+/v1)?",
    ),
    "vertex": CloudFacts(
        (),
        ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"),
        "google.auth",
        "CLOUD_ML_REGION",
        r"https://([a-z0-9-]+-aiplatform|aiplatform(\.(us|eu)\.rep)?)\.googleapis\.com(/v1)?",
    ),
}


def _first_set(*variables: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")


def usual_address(cloud: Cloud, model: str, api: object) -> str:
    """Find the address in the variables that the cloud's SDKs read. It is empty if they give none."""
    is_claude = api == "anthropic" or family(model).startswith("claude") or model.startswith("arn:")
    if cloud == "azure":
        resource = _first_set("ANTHROPIC_FOUNDRY_RESOURCE")
        foundry = _first_set("ANTHROPIC_FOUNDRY_BASE_URL") or (
            resource and f"https://{resource}.services.ai.azure.com/anthropic"
        )
        openai = _first_set("AZURE_OPENAI_ENDPOINT")
        return (foundry or openai) if is_claude else (openai or foundry)
    if cloud == "bedrock":
        claudes = ("ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL")
        if url := _first_set(*claudes) if is_claude else _first_set("AWS_BEDROCK_BASE_URL"):
            return url
        if not (region := _aws_region()):
            return ""
        return f"https://bedrock-{f'runtime.{region}.amazonaws.com' if is_claude else f'mantle.{region}.api.aws'}"
    region = _google_region()
    host = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}.get(region)
    return _first_set("ANTHROPIC_VERTEX_BASE_URL") or f"https://{host or f'{region}-aiplatform'}.googleapis.com/v1"


def _aws_region() -> str:
    if (region := _first_set("AWS_REGION", "AWS_DEFAULT_REGION")) or not is_installed("bedrock"):
        return region
    try:
        return str(import_module("boto3").Session().region_name or "")
    except import_module("botocore.exceptions").BotoCoreError as error:
        raise ValueError(str(error)) from None


def _google_region() -> str:
    return _first_set("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION") or "global"


def is_installed(cloud: Cloud) -> bool:
    library = CLOUDS[cloud].library
    return bool(find_spec(library.partition(".")[0]) and find_spec(library))


def key_variable(cloud: Cloud, api: ApiChoice) -> str:
    """Name the first of the cloud's usual variables that holds a key, if any does."""
    claudes = ["ANTHROPIC_FOUNDRY_API_KEY"] if (cloud, api) == ("azure", "anthropic") else []
    return next(filter(_first_set, [*claudes, *CLOUDS[cloud].keys]), "")


def api_for_family(model: str, base_url: str) -> ApiChoice:
    """Choose the API that a model's family needs. It stays `auto` for a deployment's name, which tells nothing."""
    path = urlsplit(base_url).path
    if family(model).startswith("claude") or path.endswith("/anthropic/v1") or model.startswith("arn:"):
        return "anthropic"
    return "responses" if is_openai_reasoner(family(model)) and "/deployments/" not in path else "auto"


Identity = dict[str, str]
"""What a library has found, as the SDK's arguments."""


def _azure_identity(is_claude: bool) -> Callable[[], Identity]:
    library = import_module("azure.identity")
    scope = f"https://{'ai' if is_claude else 'cognitiveservices'}.azure.com/.default"
    token = library.get_bearer_token_provider(library.DefaultAzureCredential(), scope)
    return lambda: {"token": token()}


def _aws_identity(is_claude: bool) -> Callable[[], Identity]:
    credentials = import_module("boto3").Session().get_credentials()
    if not credentials:
        raise LookupError("there are no AWS credentials")
    return lambda: dict(credentials.get_frozen_credentials()._asdict())


def _google_identity(is_claude: bool) -> Callable[[], Identity]:
    scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    credentials, project = import_module("google.auth").default(scopes=scopes)

    def current() -> Identity:
        if not credentials.valid:
            credentials.refresh(import_module("google.auth.transport.requests").Request())
        return {"token": credentials.token, "project": project or credentials.quota_project_id or ""}

    return current


_IDENTITIES = {"azure": _azure_identity, "bedrock": _aws_identity, "vertex": _google_identity}
_logins: dict[tuple[Cloud, bool], Callable[[], Identity]] = {}
"""Those that have worked. Each renews its token as that nears its end."""
_lock = threading.Lock()


def _log_in(cloud: Cloud, is_claude: bool, refused: object) -> tuple[object, Identity]:
    """Give a login and its identity now. Of the calls that saw one login `refused`, only the first replaces it."""
    with _lock:
        known = _logins.get((cloud, is_claude))
        try:
            login = known if known and known is not refused else _IDENTITIES[cloud](is_claude)
            identity = login()
        except Exception as error:  # Each library has its own, and lets those of its HTTP client through.
            reason = masked(f"could not log in to {cloud}: {' '.join(str(error).split())[:600]}")
            raise OutageError(reason) if known else AccountError(reason, None, "key") from None
        _logins[cloud, is_claude] = login
    return login, identity


def request(
    endpoint: Endpoint, api: ApiName, path: str, body: bytes, headers: Mapping[str, str], refused: object
) -> HttpRequest:
    """Have the cloud's client make a request, without sending it. This blocks, so call it in a thread."""
    assert endpoint.provider
    is_claude = api == "anthropic"
    login, identity = (None, {}) if endpoint.key else _log_in(endpoint.provider, is_claude, refused)
    sdk = import_module("anthropic" if is_claude else "openai")
    # The two SDKs stand on different HTTP libraries.
    http = import_module(sdk.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0])
    nowhere = http.Client(transport=http.MockTransport(lambda request: http.Response(200)), trust_env=False)
    url, fields = urlsplit(revealed(endpoint.base_url)), json.loads(body)
    client_type, arguments = _CLIENTS[endpoint.provider](sdk, api, url, endpoint.key, identity)
    if endpoint.provider == "vertex" and not is_claude and "/" not in endpoint.model:
        fields["model"] = f"google/{endpoint.model}"
    if endpoint.provider != "azure" and is_claude and (mark := fields.pop("cache_control", None)):
        # Bedrock and Vertex refuse the mark on a whole request, and take it on the last block.
        fields["messages"][-1]["content"][-1]["cache_control"] = mark
    own = {} if is_claude else {"OpenAI-Organization": sdk.omit, "OpenAI-Project": sdk.omit}
    options = {"headers": {"Accept-Encoding": "gzip", **own, **endpoint.headers, **headers}}
    with client_type(**arguments, default_query=dict(parse_qsl(url.query)), http_client=nowhere) as client:
        made = client.post("/v1" * is_claude + path, body=fields, cast_to=http.Response, options=options).request
    secrets = [endpoint.key, *endpoint.headers.values(), identity.get("token") or ""]
    return HttpRequest(str(made.url), dict(made.headers), made.content, secrets, login)


def _split(url: SplitResult, start_of_path: str) -> tuple[str, str]:
    """Split an address into its root, and the part of an API's path that was typed with it."""
    found = re.search(f"(?:{start_of_path})(?:/.*)?$", url.path)
    rest = found[0] if found else ""
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.removesuffix(rest)}", rest


SdkClient = tuple[Any, dict[str, Any]]
"""A client's class and its arguments."""


def _azure(sdk: Any, api: ApiName, url: SplitResult, key: str, identity: Identity) -> SdkClient:
    root, rest = _split(url, "/openai|/anthropic|/v1$")
    token = identity.get("token") or (key if key == _first_set("AZURE_OPENAI_AD_TOKEN") else "")
    auth = {"azure_ad_token_provider": lambda: token} if token else {"api_key": key}
    if api == "anthropic":
        return sdk.AnthropicFoundry, {"base_url": f"{root}/anthropic", **auth}
    version = dict(parse_qsl(url.query)).get("api-version") or _first_set("OPENAI_API_VERSION")
    if rest.endswith("/openai/v1") or not version:
        return sdk.OpenAI, {"base_url": f"{root}/openai/v1", "api_key": token or key}
    path = rest if api == "chat" and "/deployments/" in rest else "/openai"
    return sdk.AzureOpenAI, {"base_url": root + path, "api_version": version, **auth}


def _bedrock(sdk: Any, api: ApiName, url: SplitResult, key: str, identity: Identity) -> SdkClient:
    root, rest = _split(url, "/openai|/anthropic|/v1$")
    in_host = re.search(rf"\.({_AWS_REGION})\.", url.hostname or "")
    region = in_host[1] if in_host else _aws_region() or "us-east-1"
    access, secret, token = (identity.get(name) or None for name in ("access_key", "secret_key", "token"))
    if api != "anthropic":
        auth = {"api_key": key or None, "access_key_id": access, "secret_access_key": secret, "session_token": token}
        bedrock = import_module("openai.providers").bedrock
        return sdk.OpenAI, {"provider": bedrock(region=region, base_url=root + (rest or "/openai/v1"), **auth)}
    auth = {"api_key": key or None, "aws_access_key": access, "aws_secret_key": secret, "aws_session_token": token}
    if rest.startswith("/anthropic") or "bedrock-mantle." in root:
        return sdk.AnthropicBedrockMantle, {"base_url": f"{root}/anthropic", "aws_region": region, **auth}
    return sdk.AnthropicBedrock, {"base_url": root, "aws_region": region, **auth}


def _vertex(sdk: Any, api: ApiName, url: SplitResult, key: str, identity: Identity) -> SdkClient:
    root, rest = _split(url, "/v1|/v1beta1")
    typed = dict(re.findall(r"/(projects|locations)/([^/]+)", rest))
    in_host = re.search(r"//(?:([\w-]+)-aiplatform|aiplatform\.(\w+)\.rep|aiplatform)\.googleapis", root)
    region = typed.get("locations") or ((in_host[1] or in_host[2] or "global") if in_host else _google_region())
    named = typed.get("projects") or _first_set("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
    if not (project := named or identity.get("project")):
        raise AccountError("no Google Cloud project is named: set GOOGLE_CLOUD_PROJECT", None, "model")
    token = key or identity["token"]
    if api == "anthropic":
        place = {"base_url": f"{root}/v1", "project_id": project, "region": region}
        return sdk.AnthropicVertex, {"access_token": token, **place}
    version = rest.split("/")[1] if rest else "v1"
    base_url = f"{root}/{version}/projects/{project}/locations/{region}/endpoints/openapi"
    return sdk.OpenAI, {"base_url": base_url, "api_key": token}


_CLIENTS = {"azure": _azure, "bedrock": _bedrock, "vertex": _vertex}
_AWS_STATUS = {"throttlingException": 429, "validationException": 400, "modelTimeoutException": 408}


async def as_server_sent_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Translate Bedrock's binary stream, in which a throttle or a refusal is one more event under status 200."""
    library = import_module("botocore.eventstream")
    buffer = library.EventStreamBuffer()
    async for chunk in chunks:
        buffer.add_data(chunk)
        try:
            messages = list(buffer)
        except library.ParserError as error:
            raise OutageError(f"a stream event that cannot be read: {error}", 502) from None
        for message in messages:
            payload = json_object(message.payload) or {}
            if kind := message.headers.get(":exception-type") or message.headers.get(":error-code"):
                said = payload.get("message") or message.headers.get(":error-message") or kind
                event = encode({"type": "error", "error": {"code": _AWS_STATUS.get(kind, 503), "message": said}})
            else:
                event = base64.b64decode(payload.get("bytes", ""))
            yield b"data: %s\n" % event.replace(b"\n", b" ")
