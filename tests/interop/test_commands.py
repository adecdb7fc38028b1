"""Real toolchains under `run_command`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness import GRANTFS, HOSTS

PROJECTS = {
    "cargo test && cargo test 2>&1 | (! grep Compiling)": {
        "Cargo.toml": '[package]\nname = "a"\nedition = "2021"\n',
        "src/lib.rs": "#[test]\nfn it() {}\n",
    },
    "npm test": {
        "package.json": json.dumps({"scripts": {"test": "node --test"}}),
        "a.test.js": 'require("node:test")("it", () => require("b"));',
        "node_modules/b/index.js": "",
    },
    "python -m pytest": {"test_a.py": "def test_it(tmp_path):\n    assert tmp_path.is_dir()\n"},
    "cc a.c -o a && ./a && git status && git diff && git log": {"a.c": "int main() { return 0; }"},
}


@pytest.mark.parametrize("command", PROJECTS)
def test_it_runs_and_undo_leaves_git_clean(command, env, project, start_host, terminal):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=project, env=env)

    ignored = {".gitignore": "target\nnode_modules\n"}
    for name, text in (PROJECTS[command] | ignored).items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    git("init")
    git("add", ".")
    git("commit", "--message", "start")
    cargo = Path(subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip())
    env["PATH"] = f"{cargo}/bin:{Path(sys.executable).parent}:{env['PATH']}"
    host = start_host(next(iter(HOSTS)), "handshake", GRANTFS, project, "--commands")

    text = host.call("run_command", command=f"{command} && touch done")

    assert text.startswith("Exit code 0"), text
    assert b"done" in git("status", "--short")
    [session] = json.loads(terminal("status", "--json"))["sessions"]
    terminal("undo", "--session", session["id"])
    assert git("status", "--short") == b""


@pytest.mark.parametrize("sdk", HOSTS)
def test_a_background_command_is_read_and_stopped(sdk, project, start_host):
    host = start_host(sdk, "handshake", GRANTFS, project, "--commands")
    # The TypeScript clients validate results only for tools that they have listed.
    host.request("tools/list")
    arguments = {"command": "echo $((6 * 7)); sleep 600", "background": True}

    started = host.request("tools/call", name="run_command", arguments=arguments)

    command = started["structuredContent"]["id"]
    assert "42" in host.call("read_command", id=command, wait=2)
    assert host.call("stop_command", id=command).startswith("Stopped")
