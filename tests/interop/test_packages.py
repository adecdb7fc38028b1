"""The packages, made of the program under test and installed outside the checkout."""

import json
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from harness import GRANTFS, NODE, TIMEOUT

REPO = Path(__file__).parents[2]
DEPLOY = REPO / "docs/deploy"
VERSION = tomllib.loads((REPO / "Cargo.toml").read_text())["package"]["version"]
OLD_NODE = "data:text/javascript,delete process.execve"
# Node 22.15 to 22.21.0 has no default for the environment.
EMPTYING_NODE = (
    "data:text/javascript,const { execve } = process;"
    "process.execve = (file, words, env = {}) => execve(file, words, env)"
)
MAC = "data:text/javascript,Object.defineProperty(process, 'platform', {value: 'darwin'})"


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    target = tmp_path_factory.mktemp("target")
    settings = {"CARGO_TARGET_DIR": str(target), "DPKG_DEB_COMPRESSOR_TYPE": "none"}
    run(DEPLOY / "package", env=os.environ | settings)
    return target / "package"


@pytest.fixture(scope="module")
def launcher(packages, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("npm")
    flags = ["--global", "--offline", "--prefix", prefix, "--cache", prefix / "cache"]
    run("npm", "install", *flags, *packages.glob("*.tgz"))
    return prefix / "bin/grantfs"


def test_there_is_one_version():
    npm, server = (
        json.loads((DEPLOY / f"{name}.json").read_text()) for name in ("package", "server")
    )
    wheels = [tomllib.loads(path.read_text())["project"] for path in DEPLOY.rglob("*.toml")]
    versions = {each["version"] for each in (npm, server, *server["packages"], *wheels)}
    assert versions | set(npm["optionalDependencies"].values()) == {VERSION}
    assert npm["mcpName"] == server["name"]


def test_each_holds_the_program_and_its_notices(packages, launcher, scratch):
    run("sha256sum", "--check", "SHA256SUMS", cwd=packages)
    run("tar", "--extract", "--file", *packages.glob("*.tar.gz"), cwd=scratch)
    run("dpkg-deb", "--extract", *packages.glob("*.deb"), scratch / "deb")
    source = ["--no-index", "--find-links", packages]
    run(sys.executable, "-m", "pip", "install", *source, "--target", scratch / "wheel", "grantfs")

    programs = [
        path for path in scratch.rglob("grantfs") if path.is_file() and os.access(path, os.X_OK)
    ]

    assert [path.read_bytes() == Path(GRANTFS).read_bytes() for path in programs] == [True] * 3
    folders = [scratch, launcher.parents[1]]
    for name, holder in [("crates", "Brian Smith"), ("glibc", "LESSER"), ("rust.html", "Rust")]:
        notices = [path for folder in folders for path in folder.rglob(f"LICENSE-{name}")]
        assert [holder in path.read_text() for path in notices] == [True] * 4


@pytest.mark.parametrize("node_flags", [[], ["--import", OLD_NODE]])
def test_the_launcher_keeps_stdio_exit_codes_and_signals(launcher, node_flags, env, project):
    wrap = [NODE, *node_flags, launcher, "run", project, "--", "sh", "-c"]
    script = "trap 'exit 7' TERM; read line; echo $line; while :; do sleep 0.1; done"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*wrap, script], env=env, **pipes) as child:
        print("hello", file=child.stdin, flush=True)
        assert child.stdout.readline() == "hello\n"
        child.send_signal(signal.SIGTERM)
        assert child.wait(TIMEOUT) == 7


@pytest.mark.parametrize("preload", [OLD_NODE, EMPTYING_NODE])
def test_the_launcher_keeps_the_environment(launcher, preload, env, project):
    wrap = [NODE, "--import", preload, launcher, "run", "--command-env", "KEPT", project, "--"]

    assert run(*wrap, "printenv", "KEPT", env=env | {"KEPT": "yes"}) == "yes\n"


def test_another_system_gets_one_line(launcher, packages, scratch):
    wheel = next(packages.glob("*-any.whl"))
    run(sys.executable, "-m", "pip", "install", "--no-index", "--target", scratch, wheel)
    for command in ([NODE, "--import", MAC, launcher], [scratch / "bin/grantfs"]):
        done = subprocess.run(
            command, env={"PYTHONPATH": scratch}, capture_output=True, text=True, check=False
        )
        [line] = done.stderr.splitlines()
        assert (done.returncode, "needs Linux" in line) == (1, True)
