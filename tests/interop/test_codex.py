"""Codex, set up by `grantfs config --install`, with a scripted model: what does the model get?"""

import base64
import json
import re
import ssl
import struct
import subprocess
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import GRANTFS, INSTALLED, NODE

CODEX = [NODE, INSTALLED / "node_modules/@openai/codex/bin/codex.js"]
OWN_SHELL = "exec_command"
SETTINGS = """\
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false

[analytics]
enabled = false

[features]
apps = false
plugins = false

[model_providers.scripted]
name = "scripted"
wire_api = "responses"
base_url = "{url}/v1"

"""


class Model(ThreadingHTTPServer):
    """Makes each call in turn, and keeps the results. It is Codex's HTTP proxy too, so a
    request for anything else ends here, in `strays`."""

    def __init__(self, *calls):
        super().__init__(("127.0.0.1", 0), Turn)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = calls
        self.results = []
        self.strays = []
        self.keys = set()

    def reply_to(self, conversation):
        outputs = [item for item in conversation if item.get("type") == "function_call_output"]
        self.results = [item["output"] for item in outputs]
        if len(outputs) == len(self.calls):
            return {"type": "message", "role": "assistant", "content": []}
        tool, arguments = self.calls[len(outputs)]
        call = {"name": tool, "arguments": json.dumps(arguments, default=str)}
        namespace = {} if tool == OWN_SHELL else {"namespace": "mcp__grantfs"}
        return {"type": "function_call", "call_id": str(len(outputs)), **namespace, **call}

    def converse(self, command, env, project):
        """Returns the blocks that the model got for each call."""
        proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), self.url)
        threading.Thread(target=self.serve_forever).start()
        try:
            subprocess.run(
                [*command, "exec", "--skip-git-repo-check", "begin"],
                env=env | proxies | {"NO_PROXY": "127.0.0.1"},
                cwd=project,
                stdin=subprocess.DEVNULL,
                timeout=120,
                check=True,
            )
        finally:
            self.shutdown()
        assert self.strays == []
        return [each if isinstance(each, list) else [{"text": each}] for each in self.results]


class Turn(BaseHTTPRequestHandler):
    def refuse(self):
        self.server.strays.append(self.requestline)
        self.send_error(403)

    do_CONNECT = do_GET = refuse

    def do_POST(self):
        if self.path != "/v1/responses":
            self.refuse()
            return
        self.server.keys.add(self.headers["Authorization"])
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in (
            {"type": "response.output_item.done", "item": self.server.reply_to(request["input"])},
            {"type": "response.completed", "response": {"id": "turn"}},
        ):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())


@pytest.fixture
def codex(env, scratch, project, terminal):
    """`codex(tool, *flags, **arguments)` returns the blocks that the model got for its call."""

    def codex(tool, *flags, settings="", **arguments):
        home = scratch / "home/.codex"
        home.mkdir(exist_ok=True)
        with Model((tool, arguments)) as model:
            own = SETTINGS.format(url=model.url) + "[mcp_servers.grantfs]\n" + settings
            (home / "config.toml").write_text(own)
            terminal("config", "codex", project, "--install", *flags)
            return model.converse(CODEX, env, project)[0]

    return codex


def text_of(blocks):
    return "".join(block.get("text", "") for block in blocks)


def png():
    """One grey pixel."""
    image = b"\x89PNG\r\n\x1a\n"
    header = struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0)
    for part in (b"IHDR" + header, b"IDAT" + zlib.compress(b"\0\x80"), b"IEND"):
        image += struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part))
    return image


def test_a_full_page_is_neither_cut_nor_escaped(codex, project):
    lines = [f'print("line {number}")\n' for number in range(9000)]
    (project / "long.py").write_text("".join(lines))

    text = text_of(codex("read_text_file", path="long.py"))

    following = int(re.search(r'"startLine":(\d+)', text)[1])
    assert following > 1000
    assert "".join(lines[: following - 1]) in text


def test_a_picture_is_an_image_and_not_text(codex, project):
    (project / "dot.png").write_bytes(png())

    blocks = codex("read_media_file", path="dot.png")

    assert [block.get("type") for block in blocks].count("input_image") == 1
    assert base64.b64encode(png()).decode()[:16] not in text_of(blocks)


def test_the_advised_setting_leaves_approval_to_grantfs(codex, project):
    advised = 'default_tools_approval_mode = "approve"\n'
    codex("write_file", path="new.txt", content="text")
    assert not (project / "new.txt").exists()

    codex("write_file", settings=advised, path="new.txt", content="text")
    held = codex("delete_path", "--ask", "delete", settings=advised, path="new.txt")

    assert (project / "new.txt").read_text() == "text"
    assert "grantfs approve" in text_of(held)


def test_under_run_its_own_shell_keeps_to_the_policy(env, project, scratch, terminal):
    (project / "src").mkdir()
    (project / "src/.env").write_text("canary")
    (project / "src/a.txt").write_text("plain")
    settings = scratch / "home/.codex/config.toml"
    settings.parent.mkdir()

    with Model(
        (OWN_SHELL, {"cmd": "cat src/a.txt src/.env; echo > own.txt"}),
        ("run_command", {"command": "cp src/a.txt built.txt"}),
    ) as model:
        settings.write_text(SETTINGS.format(url=model.url))
        wrapped = [GRANTFS, "run", project, "--", *CODEX]
        own, _ = map(text_of, model.converse(wrapped, env, project))

    assert "plain" in own
    assert "canary" not in own
    assert sorted(path.name for path in project.iterdir()) == ["built.txt", "own.txt", "src"]
    terminal("undo", "--since", "1h", "--path", project)
    assert [path.name for path in project.iterdir()] == ["src"]


@pytest.mark.parametrize("key", ["", "hush-key"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_under_run_the_model_in_its_flags_gets_the_key_and_no_shell_does(
    env, project, terminal, certificates, scheme, key
):
    authority, *server = certificates
    env = env | {"CODEX_API_KEY": key, "SSL_CERT_FILE": str(authority)}

    with Model((OWN_SHELL, {"cmd": "env"}), ("run_command", {"command": "env"})) as model:
        if scheme == "https":
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(*server)
            model.socket = tls.wrap_socket(model.socket, server_side=True)
        setting = f"openai_base_url={scheme}://127.0.0.1:{model.server_port}/v1"
        wrapped = [GRANTFS, "run", project, "--", *CODEX, "-c", "model=gpt-5.5", "-c", setting]
        own, command = map(text_of, model.converse(wrapped, env, project))

    assert model.keys == {f"Bearer {key}" if key else None}
    assert "PATH=" in own
    assert "PATH=" in command
    assert "hush" not in own + command + terminal("log", "--json")
