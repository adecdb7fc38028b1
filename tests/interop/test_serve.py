"""`grantfs serve` under every SDK client, in both eras. A client is slow to start: share it."""

import sys
from functools import partial
from inspect import signature
from pathlib import Path

import pytest

from harness import GRANTFS, ProtocolError, ToolError
from tool_calls import CALLS, populate


def call(host, tool, **arguments):
    """The text of a successful result, or its one block if that is not text."""
    result = host.request("tools/call", name=tool, arguments=arguments)
    (block,) = result["content"]
    assert not result.get("isError"), block["text"]
    if block["type"] != "text":
        assert [other["type"] for other in result["structuredContent"]["content"]] == [
            block["type"]
        ]
        return block
    assert result["structuredContent"] == {"content": block["text"]}
    return block["text"]


def test_every_listed_tool_works(connect_in_each_era, project, subtests):
    # Only a session with a --root lists request_access.
    host = connect_in_each_era(GRANTFS, project, "--root", project)
    assert str(project) in host.instructions

    # The TypeScript clients validate results only for tools that they have listed.
    tools = host.request("tools/list")["tools"]
    assert sorted(tool["name"] for tool in tools) == sorted(CALLS)
    assert all(tool.get("outputSchema") for tool in tools)

    for name, use in CALLS.items():
        with subtests.test(name):
            populate(project / name)
            _call, _folder, *needed = signature(use).parameters
            others = {other: partial(call, host, other) for other in needed}
            use(partial(call, host, name), project / name, **others)


def test_failures_and_large_replies_keep_the_connection(connect_in_each_era, scratch, project):
    (scratch / "outside.txt").write_text("private\n")
    (project / "large.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(3_700_000))
    (project / "huge.png").write_bytes(bytes(8_000_000))
    (project / "long.txt").write_text("A line with an é.\n" * 10_000)
    host = connect_in_each_era(GRANTFS, "serve", "--read", project)

    tools = host.request("tools/list")["tools"]
    assert all(tool["annotations"]["readOnlyHint"] for tool in tools)

    for code, tool, arguments in [
        ("PERMISSION_DENIED", "read_text_file", {"path": "../outside.txt"}),
        ("PERMISSION_DENIED", "write_file", {"path": "new.txt", "content": ""}),
        ("INVALID_PARAMS", "read_text_file", {"path": "long.txt", "limit": 1}),
        ("QUOTA_EXCEEDED", "read_media_file", {"path": "huge.png"}),
    ]:
        with pytest.raises(ToolError, match=f"^{code}: "):
            host.call(tool, **arguments)
    with pytest.raises(ProtocolError) as failure:
        host.call("no_such_tool")
    assert failure.value.code == -32602

    assert call(host, "read_media_file", path="large.png")["type"] == "image"
    assert '{"startLine":' in call(host, "read_text_file", path="long.txt").splitlines()[-1]


@pytest.mark.parametrize("excludes", [[], [".*"]], ids=["plain", "without-dotfiles"])
def test_walks_skip_what_git_ignores(start_host, project, excludes):
    (project / ".gitignore").write_text("built.py\n")
    for name in ("built.py", "main.py"):
        (project / name).write_text("pass\n")
    host = start_host("ts1", "handshake", GRANTFS, project)
    walk = partial(call, host, path=".", excludePatterns=excludes)

    assert walk("search_files", pattern="*.py") == f"{project}/main.py"
    assert walk("search_content", pattern="pass") == f"{project}/main.py:1:pass"
    assert "built.py" not in walk("directory_tree")
    assert "built.py" in walk("directory_tree", includeIgnored=True)


def test_the_clients_do_validate_results(connect_in_each_era, project):
    spoiler = Path(__file__).with_name("spoil_results.py")
    host = connect_in_each_era(sys.executable, spoiler, GRANTFS, project)
    host.request("tools/list")
    with pytest.raises(ProtocolError, match=r"(?i)structured content"):
        host.call("list_allowed_directories")
