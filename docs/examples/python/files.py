"""The server's side of files/*, in both eras of MCP. See docs/reference/protocol.md."""

import secrets
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, cast

import anyio
from mcp import MCPError, types
from mcp.server.context import CallNext, HandlerResult, ServerMiddleware, ServerRequestContext
from mcp.server.extension import Extension
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.message import ServerMessageMetadata
from pydantic import RootModel

EXTENSION = "grantfs/files"
# In base64, this fits the 4 MiB that the SDKs allow an HTTP body.
CHUNK_BYTES = 1 << 20
MOST_WAITING_CALLS = 256
NOT_BROKERED = (
    "Filesystem access is required but the client is not advertising "
    "the filesystemBrokering capability"
)

Json = dict[str, Any]


class FilesError(ToolError):
    """The client's refusal. As a tool error it reaches the model, which can act on the reason."""

    def __init__(self, error: types.ErrorData) -> None:
        super().__init__(error.message)
        self.code, self.data = error.code, error.data


async def require_brokering(ctx: ServerRequestContext[Any], call_next: CallNext) -> HandlerResult:
    """Middleware that refuses the handshake of a client that does not broker files.

    It reads the raw params because the SDK drops `roots.filesystemBrokering` when it parses them.
    """
    match ctx.method, ctx.params:
        case "initialize", {"capabilities": {"roots": {"filesystemBrokering": True}}}:
            pass
        case "initialize", _:
            raise MCPError(types.INTERNAL_ERROR, NOT_BROKERED)
    return await call_next(ctx)


def on_change(listener: Callable[[str, str], None]) -> ServerMiddleware[Any]:
    """Middleware that calls `listener(event, path)` for each change that a watch reports."""

    async def middleware(ctx: ServerRequestContext[Any], call_next: CallNext) -> HandlerResult:
        match ctx.method, ctx.params:
            case "notifications/files/changed", {"event": str(event), "path": str(path)}:
                listener(event, path)
                return None
            case _:
                return await call_next(ctx)

    return middleware


class _Suspended(BaseException):
    """Ends a run that must wait for the client. `except Exception` lets it by."""


@dataclass
class _Replay:
    """Answers requests from earlier rounds, and stops the run at the first new one."""

    asked: list[tuple[str, object]] = field(default_factory=list)
    outcomes: list[Json] = field(default_factory=list)
    position: int = 0
    next: Json | None = None

    def send(self, method: str, params: Json) -> Json:
        asked = (method, params.get("path"))
        if self.position == len(self.outcomes):
            # A `finally` may ask for more on the way out. Its turn comes in a later round.
            if self.next is None:
                self.asked.append(asked)
                self.next = {"method": method, "params": params}
            raise _Suspended
        if self.asked[self.position] != asked:
            raise ToolError("The tool made other requests when it was run again")
        outcome = self.outcomes[self.position]
        self.position += 1
        if "error" in outcome:
            raise FilesError(types.ErrorData.model_validate(outcome["error"]))
        return cast(Json, outcome["result"])


_replay: ContextVar[_Replay] = ContextVar("replay")


class FilesExtension(Extension):
    """Lists the extension in the discover result, and carries tools' requests in the 2026 era.

    There a tool is run again after each file request, and gets the earlier responses from
    memory. So it must make the same requests in the same order, one at a time, and leave
    other side effects until after the last.
    """

    identifier = EXTENSION

    def __init__(self) -> None:
        # By a token that works once. A `requestState` that held the responses themselves
        # would soon outgrow an HTTP body.
        self._waiting: dict[str | None, _Replay] = {}

    async def intercept_tool_call(
        self,
        params: types.CallToolRequestParams,
        ctx: ServerRequestContext[Any, Any],
        call_next: CallNext,
    ) -> HandlerResult:
        replay = self._resume(params)
        outer = _replay.set(replay)
        try:
            with suppress(_Suspended):
                result = await call_next(ctx)
        finally:
            _replay.reset(outer)
        if replay.next is None:
            return result
        token = secrets.token_urlsafe()
        self._waiting[token] = _Replay(replay.asked, replay.outcomes)
        # A cancelled call never comes back.
        if len(self._waiting) > MOST_WAITING_CALLS:
            del self._waiting[next(iter(self._waiting))]
        meta = {EXTENSION: {"requests": {"next": replay.next}}}
        return types.InputRequiredResult(request_state=token, _meta=meta)

    def _resume(self, params: types.CallToolRequestParams) -> _Replay:
        match cast(Json, params.meta or {}).get(EXTENSION):
            case None:
                return _Replay()
            case {"responses": {"next": dict(outcome)}} if params.request_state in self._waiting:
                replay = self._waiting.pop(params.request_state)
                replay.outcomes.append(outcome)
                return replay
            case _:
                raise MCPError(types.INVALID_PARAMS, "The server no longer knows this call")


class Files:
    """The client's files, for one tool call. Relative paths start at the first approved folder."""

    def __init__(self, ctx: Context) -> None:
        self._call = ctx.request_context
        self._is_modern = self._call.protocol_version >= "2026-07-28"
        declared = ctx.session.client_capabilities
        if self._is_modern and not (declared and EXTENSION in (declared.extensions or {})):
            raise ToolError(NOT_BROKERED)

    async def consent(self, message: str, paths: list[str] | None = None) -> None:
        """Ask for `paths`: by default the client's roots, or in 2026 its first folder.

        Asking again for what is already granted is harmless.
        """
        paths = await self._roots() if paths is None else paths
        consent = await self.request("files/consent", message=message, requestedPaths=paths)
        if not consent["granted"]:
            raise ToolError("The client granted no access")

    async def read(self, path: str) -> bytes:
        """Read a whole file, in chunks."""
        return await self._read_rest(path, await self._read_chunk(path, 0))

    async def write(self, path: str, content: bytes) -> None:
        """Create or replace a file. That is atomic only if the content fits one chunk."""
        await self._write_chunks(path, content, create=True)

    async def update(self, path: str, change: Callable[[str], str]) -> str:
        """Replace a text file's content, holding its lock from the read to the write."""
        first = await self._read_chunk(path, 0, keepLocked=True)
        try:
            content = change((await self._read_rest(path, first)).decode())
            await self._write_chunks(path, content.encode(), lockId=first["lockId"])
            return content
        except UnicodeDecodeError as error:
            raise ToolError(f"{path} is not UTF-8 text") from error
        finally:
            # Shielded, so that a cancelled call unlocks too. It fails if the lock is gone,
            # which must not hide how the update went.
            with anyio.move_on_after(5, shield=True), suppress(FilesError):
                await self.request("files/unlock", lockId=first["lockId"])

    async def watch(self, path: str) -> None:
        """Have changes at or beneath `path` reported to `on_change`. Not in the 2026 era."""
        await self.request("files/watch", path=path, recursive=True)

    async def request(self, method: str, **params: object) -> Json:
        """Send any files/* request."""
        if self._is_modern:
            return _replay.get().send(method, params)
        # The SDK sends any method, but its annotation admits only the standard ones.
        request = cast(types.ServerRequest, types.Request[Json, str](method=method, params=params))
        # Over HTTP, this puts the request on the call's own stream.
        metadata = ServerMessageMetadata(related_request_id=self._call.request_id)
        try:
            reply = await self._call.session.send_request(
                request, RootModel[Json], metadata=metadata
            )
        except MCPError as error:
            raise FilesError(error.error) from error
        return reply.root

    async def _roots(self) -> list[str]:
        if self._is_modern:
            return ["."]
        return [root["uri"] for root in (await self.request("roots/list"))["roots"]]

    async def _read_chunk(self, path: str, offset: int, **options: object) -> Json:
        return await self.request(
            "files/read", path=path, encoding="base64", offset=offset, length=CHUNK_BYTES, **options
        )

    async def _read_rest(self, path: str, first: Json) -> bytes:
        read, content = first, bytearray(b64decode(first["content"]))
        while not read["eof"]:
            read = await self._read_chunk(path, len(content))
            if read["version"] != first["version"]:
                raise ToolError(f"{path} changed while it was read")
            content += b64decode(read["content"])
        return bytes(content)

    async def _write_chunks(self, path: str, content: bytes, **options: object) -> None:
        for offset in range(0, max(len(content), 1), CHUNK_BYTES):
            chunk = b64encode(content[offset : offset + CHUNK_BYTES]).decode()
            written = await self.request(
                "files/write", path=path, content=chunk, encoding="base64", **options
            )
            options["offset"] = offset + CHUNK_BYTES
            if written["version"] is not None:
                options["ifVersion"] = written["version"]
