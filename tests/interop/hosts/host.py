"""A host on either generation of the Python SDK. harness.Host drives it.

host.py ERA DIALOG COMMAND...
host.py ERA DIALOG URL TOKEN
"""

import json
import os
import sys

import anyio
import mcp
from mcp.client.streamable_http import create_mcp_http_client, streamable_http_client

ProtocolError = getattr(mcp, "MCPError", None) or mcp.McpError


class Dialog:
    """Stands in for the user. The answer "untick" accepts the form with its field false."""

    def __init__(self):
        self.answer = None
        self.shown = []

    async def __call__(self, _context, params):
        self.shown.append(params.message)
        if self.answer not in ("accept", "untick"):
            return mcp.types.ElicitResult(action=self.answer)
        form = params.model_dump(by_alias=True)["requestedSchema"]
        content = dict.fromkeys(form.get("required", []), self.answer == "accept")
        return mcp.types.ElicitResult(action="accept", content=content)


async def outcome_of(request):
    try:
        return {"result": (await request).model_dump(mode="json", by_alias=True)}
    except ProtocolError as failure:
        return {"error": {"code": failure.error.code, "message": failure.error.message}}
    except RuntimeError as failure:  # A result that does not fit its tool's schema.
        return {"error": {"message": str(failure)}}


def report(reply):
    print(json.dumps(reply), flush=True)


async def obey(client, dialog):
    methods = {"tools/list": client.list_tools, "tools/call": client.call_tool}
    async for line in anyio.wrap_file(sys.stdin):
        request = json.loads(line)
        dialog.answer, dialog.shown = request["answer"], []
        outcome = await outcome_of(methods[request["method"]](**request["params"]))
        report(outcome | {"dialogs": dialog.shown})


def transport_to(command, *args):
    if command.startswith("http"):
        client = create_mcp_http_client(headers={"Authorization": f"Bearer {args[0]}"})
        return streamable_http_client(command, http_client=client)
    environment = dict(os.environ)
    return mcp.stdio_client(
        mcp.StdioServerParameters(command=command, args=list(args), env=environment)
    )


async def main(era, has_dialog, *command):
    transport = transport_to(*command)
    dialog = Dialog()
    options = {"elicitation_callback": dialog} if has_dialog == "dialog" else {}
    if era != "handshake":
        # Unlike a bare ClientSession, it answers `input_required` and repeats the call.
        async with mcp.Client(transport, **options) as client:
            version, instructions = client.protocol_version, client.instructions
            report({"result": {"protocolVersion": version, "instructions": instructions}})
            await obey(client, dialog)
        return
    async with (
        transport as streams,
        mcp.ClientSession(*streams[:2], **options) as session,
    ):
        opening = await outcome_of(session.initialize())
        report(opening)
        if "result" in opening:
            await obey(session, dialog)


anyio.run(main, *sys.argv[1:])
