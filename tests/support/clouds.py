"""Azure, Bedrock and Vertex on loopback, with their documented paths, logins and streams, in front of a `Provider`.

with Cloud("bedrock-claude", script, monkeypatch) as aws:
    harvey_lab("eval", "run", *aws.flags, *aws.judge_flags, ...)

Each serves its own tokens, and is named as the proxy for all other hosts, so a call meant for any of them is caught.
"""

import base64
import functools
import hashlib
import hmac
import json
import os
import re
import struct
import tempfile
import time
import zlib
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import quote, unquote, urlsplit

from support.provider import KEY, Provider

VERTEX = "/v1/projects/acme/locations/us-east5"
CLOUDS = {
    # The maker, the id that is typed, and the path that is served.
    "azure-openai": ("openai", "legal-prod", "/openai/v1/(chat/completions|responses)"),
    "azure-dated": (
        "openai",
        "legal-prod",
        r"/openai/(deployments/legal-prod/chat/completions|responses)\?api-version=2025-04-01-preview",
    ),
    "azure-claude": ("anthropic", "claude-sonnet-5-5", "/anthropic/v1/messages"),
    "bedrock-claude": (
        "anthropic",
        "global.anthropic.claude-sonnet-5-5",
        "/model/global.anthropic.claude-sonnet-5-5/invoke-with-response-stream",
    ),
    "bedrock-mantle": ("anthropic", "anthropic.claude-sonnet-5-5", "/anthropic/v1/messages"),
    "bedrock-openai": ("openai", "openai.gpt-6-sol", "/openai/v1/responses"),
    "vertex-claude": (
        "anthropic",
        "claude-sonnet-5-5",
        f"{VERTEX}/publishers/anthropic/models/claude-sonnet-5-5:streamRawPredict",
    ),
    "vertex-gemini": ("deepseek", "gemini-3.8-flash", f"{VERTEX}/endpoints/openapi/chat/completions"),
}
TYPED_PATHS = {"azure-dated": "?api-version=2025-04-01-preview", "bedrock-mantle": "/anthropic"}
EXPIRED = {
    "azure": (401, {"error": {"code": "401", "message": "Access token is missing, invalid, or has expired."}}),
    "bedrock": (403, {"message": "The security token included in the request is expired"}),
    "vertex": (401, {"error": {"code": 401, "message": "Invalid credentials.", "status": "UNAUTHENTICATED"}}),
}


def aws_frame(payload, **headers):
    fields = b"".join(
        struct.pack(">B", len(name) + 1)
        + f":{name.replace('_', '-')}".encode()
        + struct.pack(">BH", 7, len(value))
        + value.encode()
        for name, value in headers.items()
    )
    data = json.dumps(payload).encode()
    start = struct.pack(">II", 16 + len(fields) + len(data), len(fields))
    frame = start + struct.pack(">I", zlib.crc32(start)) + fields + data
    return frame + struct.pack(">I", zlib.crc32(frame))


def is_signed(http, data, secret, service):
    """Signature Version 4, worked out from AWS's description and not by its library."""
    found = re.search(
        r"Credential=\w+/(\S+), SignedHeaders=(\S+), Signature=(\w+)", http.headers["Authorization"] or ""
    )
    if not found or not found[1].endswith(f"/eu-west-1/{service}/aws4_request"):
        return False
    scope, names, signature = found.groups()
    path, _, query = http.path.partition("?")
    headers = "".join(f"{name}:{' '.join(http.headers[name].split())}\n" for name in names.split(";"))
    request = "\n".join(["POST", quote(path, safe="/~"), query, headers, names, hashlib.sha256(data).hexdigest()])
    text = "\n".join(
        ["AWS4-HMAC-SHA256", http.headers["X-Amz-Date"], scope, hashlib.sha256(request.encode()).hexdigest()]
    )
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


@functools.cache
def private_key():
    from cryptography.hazmat.primitives import serialization as form
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption()).decode()


class Cloud(Provider):
    def __init__(self, name, script, monkeypatch, *, expire_at=(), lifetime=3600):
        """Tokens claim to last `lifetime` seconds, and all so far stop working at each call numbered in `expire_at`."""
        maker, self.id, self.path = CLOUDS[name]
        super().__init__(maker, script)
        self.name, self.cloud, self.patch = name, name.partition("-")[0], monkeypatch
        self.model = self.id if name == "vertex-gemini" else self.model
        self.expire_at, self.lifetime = set(expire_at), lifetime
        self.issued, self.valid, self.strays, self.expired, self.throttles = [], set(), [], 0, 0

    def __enter__(self):
        super().__enter__()
        stray = lambda http: (self.strays.append(http.path), http.send_whole(502, ""))  # noqa: E731
        methods = {"do_GET": lambda http: self._serve(http, b""), "do_CONNECT": stray}
        self._server.RequestHandlerClass = type("Handler", (self._server.RequestHandlerClass,), methods)
        self.root = self.base_url.removesuffix("/v1")
        self.url = self.root + TYPED_PATHS.get(self.name, "")
        self.flags = ["-m", self.id, "--provider", self.cloud, "-b", self.url]
        self.judge_flags = ["--judge-model", self.id, "--judge-provider", self.cloud, "--judge-base-url", self.url]
        self._folder = tempfile.TemporaryDirectory()
        for name in list(os.environ):
            if name.upper().startswith(("AWS_", "AZURE_", "GOOGLE_", "ANTHROPIC_", "OPENAI_")):
                self.patch.delenv(name)
        proxies = {"http_proxy": self.root, "https_proxy": self.root, "no_proxy": "127.0.0.1"}
        for name, value in (proxies | self._identity()).items():
            self.patch.setenv(name, value)
        self.patch.setattr("harvey_lab.models.clouds._logins", {})
        return self

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self._folder.cleanup()
        assert self.strays == []

    def _identity(self):
        tokens, file = f"{self.root}/token", f"{self._folder.name}/login"
        if self.cloud == "azure":
            only = {"AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential"}
            return {"IDENTITY_ENDPOINT": tokens, "IDENTITY_HEADER": "made-up", **only}
        if self.cloud == "bedrock":
            no_others = {
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_CONFIG_FILE": file,
                "AWS_SHARED_CREDENTIALS_FILE": file,
            }
            return {"AWS_CONTAINER_CREDENTIALS_FULL_URI": tokens, "AWS_REGION": "eu-west-1", **no_others}
        account = {"type": "service_account", "project_id": "acme", "client_email": "lab@acme.example"}
        with open(file, "w") as login:
            json.dump({**account, "token_uri": tokens, "private_key": private_key()}, login)
        return {"GOOGLE_APPLICATION_CREDENTIALS": file, "CLOUD_ML_REGION": "us-east5"}

    def _issue(self):
        with self._lock:
            self.issued.append(token := f"cloud-token-{len(self.issued)}")
            self.valid.add(token)
        if self.cloud == "bedrock":
            end = (datetime.now(UTC) + timedelta(seconds=self.lifetime)).isoformat()
            return {"AccessKeyId": "ASIAMADEUP", "SecretAccessKey": token[::-1], "Token": token, "Expiration": end}
        return {"access_token": token, "expires_in": self.lifetime, "expires_on": int(time.time()) + self.lifetime}

    def _is_allowed(self, http, data):
        headers = http.headers
        if token := headers["X-Amz-Security-Token"]:
            service = "bedrock" if self.name == "bedrock-claude" else "bedrock-mantle"
            return token in self.valid and is_signed(http, data, token[::-1], service)
        given = headers["api-key"] or (headers["Authorization"] or "").removeprefix("Bearer ")
        return given == KEY or given in self.valid

    def _serve(self, http, data):
        if not http.path.startswith("/"):
            self.strays.append(http.path)
        if urlsplit(http.path).path == "/token":
            return http.send_whole(200, json.dumps(self._issue()))
        if not re.fullmatch(self.path, unquote(http.path)):
            return http.send_whole(404, json.dumps({"error": {"message": f"Resource not found: {http.path}"}}))
        with self._lock:
            if due := {at for at in self.expire_at if at <= len(self.requests)}:
                self.expire_at -= due
                self.valid.clear()
        if not self._is_allowed(http, data):
            self.expired += 1
            status, error = EXPIRED[self.cloud]
            return http.send_whole(status, json.dumps(error))
        body = json.loads(data)
        if "cache_control" in body and self.cloud != "azure":
            return http.send_whole(400, json.dumps({"message": "cache_control: Extra inputs are not permitted"}))
        if self.name in ("bedrock-claude", "vertex-claude"):
            assert "model" not in body and body.pop("anthropic_version")
            assert ("stream" in body) == (self.cloud == "vertex")
        else:
            assert body["model"] == ("google/" if self.cloud == "vertex" else "") + self.id
        api_path = next(iter(re.findall("chat/completions|responses", http.path)), "messages")
        headers = {"x-api-key": KEY, "authorization": f"Bearer {KEY}", "anthropic-version": "", "sent": http.headers}
        inner = SimpleNamespace(path=f"/v1/{api_path}", headers=headers, send_whole=functools.partial(self._send, http))
        super()._serve(inner, json.dumps(body | {"model": self.model, "stream": True}))

    def _send(self, http, status, body, kind="application/json"):
        if status == 200 and self.name == "bedrock-claude":
            events = [base64.b64encode(event.encode()).decode() for event in re.findall(r"^data: (.*)", body, re.M)]
            frames = [aws_frame({"bytes": event}, message_type="event", event_type="chunk") for event in events]
            if self.throttles:
                self.throttles -= 1
                error = {"message_type": "exception", "exception_type": "throttlingException"}
                frames[1:] = [aws_frame({"message": "Too many tokens, please wait before trying again."}, **error)]
            http.send_whole(200, b"".join(frames), "application/vnd.amazon.eventstream")
        elif self.cloud == "azure" and "responses" in http.path:
            http.send_whole(status, body.replace(self.model, self.id), kind, {"x-ms-served-model": self.model})
        else:
            http.send_whole(status, body, kind)
