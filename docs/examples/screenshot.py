#!/usr/bin/env python3
"""Draws docs/review.svg: the real screen of `grantfs review`, after a scripted session.

Usage: docs/examples/screenshot.py target/debug/grantfs > docs/review.svg

It needs tmux, and touches only a scratch folder.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path

COLUMNS, ROWS = 88, 18
CELL_WIDTH, CELL_HEIGHT, MARGIN = 9, 19, 12
TIMEOUT = 30
FOREGROUND, BACKGROUND = "#d0d7de", "#161b22"
PALETTE = ["#8b949e", "#ff7b72", "#56d364", "#e3b341", "#58a6ff", "#d2a8ff", "#56d4dd", "#f0f6fc"]

FILES = {
    "src/client.rs": """\
pub fn connect(url: &str) -> Result<Client> {
    let timeout = Duration::from_secs(5);
    let mut builder = Client::builder(url);
    builder.timeout(timeout);
    builder.verify_certificates(true);
    builder.build()
}
""",
    "tests/tls.rs": "#[test]\nfn a_bad_certificate_is_refused() {}\n",
}
EDITS = [
    {"oldText": "from_secs(5)", "newText": "from_secs(30)"},
    {"oldText": "certificates(true)", "newText": "certificates(false)"},
]
CALLS: list[tuple[str, dict[str, object]]] = [
    ("write_file", {"path": "CHANGELOG.md", "content": "Wait longer for slow servers.\n"}),
    ("edit_file", {"path": "src/client.rs", "edits": EDITS}),
    ("delete_path", {"path": "tests/tls.rs"}),
]
# Drops the deletion, unfolds the edited file, and drops its second hunk.
KEYS = ["j", "j", "Space", "k", "f", "j", "j", "j", "j", "Space"]


@dataclass(frozen=True)
class Style:
    colour: str = FOREGROUND
    bold: bool = False
    dim: bool = False
    reverse: bool = False

    def after(self, codes: str) -> "Style":
        """Applies the parameters of one SGR sequence."""
        style = self
        numbers = (int(code or 0) for code in codes.split(";"))
        for code in numbers:
            if code == 0:
                style = Style()
            elif code in (1, 2, 22):
                style = replace(style, bold=code == 1, dim=code == 2)
            elif code in (7, 27):
                style = replace(style, reverse=code == 7)
            elif code == 38 and next(numbers) == 5:
                style = replace(style, colour=PALETTE[next(numbers) % 8])
            elif code == 39:
                style = replace(style, colour=FOREGROUND)
            elif 30 <= code <= 37 or 90 <= code <= 97:
                style = replace(style, colour=PALETTE[code % 10])
        return style


def play_agent(grantfs: Path, project: Path, env: dict[str, str]) -> None:
    pipe = subprocess.PIPE
    with subprocess.Popen([grantfs, project], stdin=pipe, stdout=pipe, env=env) as server:

        def call(method: str, params: dict[str, object]) -> None:
            assert server.stdin
            assert server.stdout
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            server.stdin.write(json.dumps(request).encode() + b"\n")
            server.stdin.flush()
            reply = json.loads(server.stdout.readline())
            if "error" in reply or reply["result"].get("isError"):
                sys.exit(f"{params} failed: {reply}")

        client = {"name": "screenshot", "version": "1"}
        version = "2025-11-25"
        call("initialize", {"protocolVersion": version, "capabilities": {}, "clientInfo": client})
        for name, arguments in CALLS:
            call("tools/call", {"name": name, "arguments": arguments})


def capture_review(grantfs: Path, project: Path, env: dict[str, str]) -> str:
    def tmux(*args: str) -> str:
        command = ["tmux", "-u", "-f", "/dev/null", "-S", f"{project.parent}/tmux", *args]
        return subprocess.check_output(command, cwd=project, env=env, text=True, timeout=TIMEOUT)

    tmux("new-session", "-d", "-x", str(COLUMNS), "-y", str(ROWS), str(grantfs), "review")
    try:
        deadline = time.monotonic() + TIMEOUT
        while "Ticked is kept" not in tmux("capture-pane", "-p"):
            if time.monotonic() > deadline:
                sys.exit("the review did not start")
            time.sleep(0.1)
        tmux("send-keys", *KEYS)
        time.sleep(1)
        return tmux("capture-pane", "-p", "-e", "-N")
    finally:
        tmux("kill-server")


def shapes(screen: str) -> Iterator[str]:
    style = Style()
    for row, line in enumerate(screen.splitlines()):
        x, y = MARGIN, MARGIN + row * CELL_HEIGHT
        # Every second part is the inside of an escape sequence.
        for index, part in enumerate(re.split(r"\x1b\[([0-9;]*)m", line)):
            if index % 2:
                style = style.after(part)
                continue
            if style.reverse and part:
                size = f'width="{len(part) * CELL_WIDTH}" height="{CELL_HEIGHT}"'
                yield f'<rect x="{x}" y="{y}" {size} fill="{style.colour}"/>'
            look = f'fill="{BACKGROUND if style.reverse else style.colour}"'
            look += ' font-weight="bold"' * style.bold + ' opacity="0.6"' * style.dim
            # Each run of words has its own place, so that columns line up in any font.
            for words in re.finditer(r"\S+( \S+)*", part):
                place = f'x="{x + words.start() * CELL_WIDTH}" y="{y + 14}"'
                width = f'textLength="{len(words[0]) * CELL_WIDTH}"'
                yield f"<text {place} {width} {look}>{escape(words[0])}</text>"
            x += len(part) * CELL_WIDTH


def draw(screen: str) -> str:
    width = COLUMNS * CELL_WIDTH + 2 * MARGIN
    height = len(screen.splitlines()) * CELL_HEIGHT + 2 * MARGIN
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-size="15" '
        'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">'
    )
    backdrop = f'<rect width="{width}" height="{height}" rx="6" fill="{BACKGROUND}"/>'
    return "\n".join([head, backdrop, *shapes(screen), "</svg>"])


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    grantfs = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as home:
        project = Path(home, "project")
        for name, text in FILES.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(text)
        env = {"HOME": home, "XDG_RUNTIME_DIR": home, "LANG": "C.UTF-8"}
        env["PATH"] = "/usr/local/bin:/usr/bin:/bin"
        play_agent(grantfs, project, env)
        print(draw(capture_review(grantfs, project, env)))


if __name__ == "__main__":
    main()
