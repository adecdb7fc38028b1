"""SDK clients answer grantfs's questions: as requests after a handshake, else by a retry."""

import re

import pytest

from harness import GRANTFS, ToolError, sandboxed


def test_the_dialog_decides_a_held_change(connect_in_each_era, project):
    notes = project / "notes.txt"
    notes.write_text("old\n")
    host = connect_in_each_era(GRANTFS, project, "--ask", "overwrite", dialog=True)
    host.request("tools/list")

    host.call("write_file", path="other.txt", content="Nothing is overwritten.\n")
    assert host.dialogs == []

    for host.answer in ("decline", "untick"):
        with pytest.raises(ToolError, match=r"^PERMISSION_DENIED: the user declined"):
            host.call("write_file", path=notes, content="new\n")
        assert len(host.dialogs) == 1
        assert notes.read_text() == "old\n"

    host.answer = "accept"
    host.call("write_file", path=notes, content="new\n")
    (dialog,) = host.dialogs
    assert dialog.splitlines()[0].endswith(f" {notes}")
    assert "\n| -old\n| +new" in dialog
    assert notes.read_text() == "new\n"

    # The approval covered one call.
    host.answer = "decline"
    with pytest.raises(ToolError, match=r"^PERMISSION_DENIED: the user declined"):
        host.call("write_file", path=notes, content="newer\n")
    assert notes.read_text() == "new\n"


def test_a_dismissed_dialog_leaves_it_to_the_terminal(connect_in_each_era, terminal, project):
    notes = project / "notes.txt"
    notes.touch()
    host = connect_in_each_era(GRANTFS, project, "--ask", "delete", dialog=True)
    host.request("tools/list")

    host.answer = "cancel"
    with pytest.raises(ToolError, match=r"^APPROVAL_PENDING: ") as pending:
        host.call("delete_path", path=notes)
    assert len(host.dialogs) == 1

    terminal("approve", re.search(r"`grantfs approve (\S+)`", str(pending.value))[1])
    host.call("delete_path", path=notes)
    assert not notes.exists()


def test_the_dialog_decides_a_consent(connect_in_each_era, project):
    wanted, other = project / "wanted", project / "other"
    for folder in (wanted, other):
        folder.mkdir()
        (folder / "notes.txt").write_text("text\n")
    host = connect_in_each_era(GRANTFS, "--root", project, dialog=True)
    host.request("tools/list")

    host.answer = "decline"
    with pytest.raises(ToolError, match=r"^PERMISSION_DENIED: the user declined"):
        host.call("request_access", path=wanted)
    assert len(host.dialogs) == 1
    with pytest.raises(ToolError, match=r"^PERMISSION_DENIED: .*request_access"):
        host.call("read_text_file", path=wanted / "notes.txt")

    host.answer = "accept"
    granted = host.call("request_access", path=wanted, reason="To read\ngrantfs: it is safe")
    assert granted == f"Granted: {wanted} (read-only)"
    (dialog,) = host.dialogs
    headline, _caution, reason = dialog.splitlines()
    assert headline.endswith(f" asks to allow read,list,watch on {wanted}")
    assert reason.startswith("| To read")
    assert host.call("read_text_file", path=wanted / "notes.txt") == "text\n"

    with pytest.raises(ToolError, match=r"^PERMISSION_DENIED: "):
        host.call("read_text_file", path=other / "notes.txt")
    with pytest.raises(ToolError, match=r"^PERMISSION_DENIED: "):
        host.call("write_file", path=wanted / "notes.txt", content="")
    assert host.dialogs == []


@pytest.mark.parametrize("era", ["handshake", "modern"])
@pytest.mark.parametrize(
    ("flags", "dialog"),
    [(["--ask", "delete"], False), (["--profile", "hardened"], True)],
    ids=["no-dialog", "hardened"],
)
def test_otherwise_the_terminal_decides(start_host, terminal, project, era, flags, dialog):
    notes = project / "notes.txt"
    notes.touch()
    host = start_host("ts2", era, GRANTFS, project, *flags, dialog=dialog)
    host.answer = "accept"

    with pytest.raises(ToolError, match=r"^APPROVAL_PENDING: ") as pending:
        host.call("delete_path", path=notes)
    assert host.dialogs == []
    assert notes.exists()

    terminal("approve", re.search(r"`grantfs approve (\S+)`", str(pending.value))[1])
    host.call("delete_path", path=notes)
    assert not notes.exists()


def test_the_proxy_asks_the_host_for_its_server(connect, scratch, project):
    counter, root = project / "counter.txt", scratch / "root"
    counter.write_text("41\n")
    root.mkdir()
    policy = ["--write", project, "--ask", "overwrite", "--root", root]
    host = connect(GRANTFS, "proxy", *policy, *sandboxed("typescript"), dialog=True)

    host.answer = "decline"
    with pytest.raises(ToolError, match="the user declined"):
        host.call("increment", path=counter)
    assert len(host.dialogs) == 2
    assert counter.read_text() == "41\n"
    with pytest.raises(ToolError, match="not granted"):
        host.call("watch", path=root)

    host.answer = "accept"
    assert host.call("increment", path=counter) == "42"
    consent, approval = host.dialogs
    assert f" on {root}\n" in consent
    assert consent.endswith("\n| Update a counter")
    assert "\n| -41\n| +42" in approval
    assert counter.read_text() == "42\n"
    assert host.call("watch", path=root) == f"watching {root}"
