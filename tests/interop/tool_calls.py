"""A use of each tool of `serve`, named after the tool.

Each gets `call`, which calls that tool and no other, and a fresh folder filled by `populate`.
A further parameter is named after another tool that it needs, and calls that one.
"""

import base64
import json

CALLS = {}
NOTES = "one\ntwo\nthree\n"
MAIN = "from lib import greet\n\ngreet()\n"
LIB = "def greet():\n    print('héllo')\n"
BYTES = bytes(range(256))


def populate(folder):
    (folder / "src").mkdir(parents=True)
    (folder / "notes.txt").write_text(NOTES)
    (folder / "src/main.py").write_text(MAIN)
    (folder / "src/lib.py").write_text(LIB)


def tool(use):
    CALLS[use.__name__] = use
    return use


@tool
def read_text_file(call, folder):
    assert call(path=folder / "src/lib.py") == LIB
    assert call(path=folder / "notes.txt", tail=1) == "three"
    assert call(path=folder / "notes.txt", startLine=2, endLine=2) == "two\n"
    assert call(path=folder / "notes.txt", tail=1, lineNumbers=True) == "3|three"


@tool
def read_file(call, folder):
    assert call(path=folder / "notes.txt", head=2) == "one\ntwo"


@tool
def read_multiple_files(call, folder):
    found, missing = call(paths=[folder / "notes.txt", folder / "no.txt"]).split("\n---\n")
    assert found == f"{folder}/notes.txt:\n{NOTES}\n"
    assert missing.startswith(f"{folder}/no.txt: Error - FILE_NOT_FOUND")


@tool
def read_media_file(call, folder):
    def read(name, start=b""):
        (folder / name).write_bytes(start + BYTES)
        return call(path=folder / name)

    for start, mime_type in (b"GIF89a", "image/gif"), (b"fLaC", "audio/flac"):
        block = read("a", start)
        assert (block["type"], block["mimeType"]) == (mime_type.split("/")[0], mime_type)
        assert base64.b64decode(block["data"]) == start + BYTES
    resource = read("a b.bin")["resource"]
    assert resource["uri"] == (folder / "a b.bin").as_uri()
    assert base64.b64decode(resource["blob"]) == BYTES


@tool
def get_file_info(call, folder):
    info = dict(line.split(": ") for line in call(path=folder / "notes.txt").splitlines())
    assert info.items() >= {"size": "14", "isFile": "true", "hardLinks": "1", "lines": "3"}.items()


@tool
def list_directory(call, folder):
    assert call(path=folder) == "[FILE] notes.txt\n[DIR] src"
    (folder / "empty").mkdir()
    assert call(path=folder / "empty") == ""


@tool
def list_directory_with_sizes(call, folder):
    lines = call(path=folder, sortBy="size").splitlines()
    assert lines[0].split() == ["[FILE]", "notes.txt", "14", "B"]
    assert lines[-2:] == ["Total: 1 files, 1 directories", "Combined size: 14 B"]


@tool
def directory_tree(call, folder):
    assert json.loads(call(path=folder, excludePatterns=["lib.py"])) == [
        {"name": "notes.txt", "type": "file"},
        {"name": "src", "type": "directory", "children": [{"name": "main.py", "type": "file"}]},
    ]
    assert call(path=folder, depth=1, format="text") == "notes.txt\nsrc/"


@tool
def search_files(call, folder):
    assert call(path=folder, pattern="*.py") == f"{folder}/src/lib.py\n{folder}/src/main.py"


@tool
def search_content(call, folder):
    assert call(path=folder, pattern=r"greet\(", glob="*.py").splitlines() == [
        f"{folder}/src/lib.py:1:def greet():",
        f"{folder}/src/main.py:3:greet()",
    ]
    assert call(path=folder, pattern="greet", output="count") == "src/lib.py:1\nsrc/main.py:2"


@tool
def list_allowed_directories(call, folder):
    assert call() == f"Allowed directories:\n{folder.parent}"


@tool
def write_file(call, folder):
    path = folder / "new/file.txt"
    assert call(path=path, content="é\n") == f"Successfully wrote to {path}"
    call(path=path, content="more\n", append=True)
    assert "-more\n" in call(path=path, content="é\n", dryRun=True)
    assert path.read_text() == "é\nmore\n"


@tool
def append_file(call, folder):
    path = folder / "notes.txt"
    assert call(path=path, content="four") == f"Successfully appended to {path}"
    assert path.read_text() == NOTES + "four"


@tool
def edit_file(call, folder):
    diff = call(path=folder / "notes.txt", edits=[{"oldText": "two", "newText": "2"}])
    assert " one\n-two\n+2\n three\n" in diff
    assert (folder / "notes.txt").read_text() == "one\n2\nthree\n"


@tool
def edit_files(call, folder):
    edits = [{"oldText": "greet", "newText": "wave", "replaceAll": True}]
    before = {folder / "src/main.py": MAIN, folder / "src/lib.py": LIB}
    diffs = call(files=[{"path": path, "edits": edits} for path in before])
    for path, text in before.items():
        assert f"Index: {path}\n" in diffs
        assert path.read_text() == text.replace("greet", "wave")


@tool
def replace_in_files(call, folder):
    said = call(path=folder / "src", pattern="greet", replacement="wave")
    assert " in 2 files" in said
    assert (folder / "src/lib.py").read_text() == LIB.replace("greet", "wave")


@tool
def create_directory(call, folder):
    assert call(path=folder / "a/b") == f"Successfully created directory {folder}/a/b"
    assert (folder / "a/b").is_dir()


@tool
def move_file(call, folder):
    call(source=folder / "notes.txt", destination=folder / "src/notes.md")
    assert (folder / "src/notes.md").read_text() == NOTES
    assert not (folder / "notes.txt").exists()


@tool
def copy_file(call, folder):
    call(source=folder / "notes.txt", destination=folder / "copy.txt")
    assert (folder / "copy.txt").read_text() == (folder / "notes.txt").read_text() == NOTES


@tool
def copy_path(call, folder):
    call(source=folder / "src", destination=folder / "copy", recursive=True)
    assert (folder / "copy/lib.py").read_text() == (folder / "src/lib.py").read_text() == LIB


@tool
def delete_path(call, folder):
    call(path=folder / "src", recursive=True)
    assert list(folder.iterdir()) == [folder / "notes.txt"]


@tool
def list_changes(call, folder, delete_path, undo_change):
    delete_path(path=folder / "notes.txt")
    change, _time, summary = call().splitlines()[0].split(" ", 2)
    assert summary == f"delete {folder}/notes.txt"
    undo_change(id=change)
    undo, undone = call().splitlines()[:2]
    assert undo.endswith(f" undo the change to {folder}/notes.txt")
    assert undone.startswith(f"{change} ")
    assert undone.endswith(" (undone)")


@tool
def undo_change(call, folder, write_file, delete_path):
    write_file(path=folder / "notes.txt", content="replaced\n")
    delete_path(path=folder / "src", recursive=True)
    assert call().endswith(f": delete {folder}/src")
    assert (folder / "src/lib.py").read_text() == LIB
    assert (folder / "notes.txt").read_text() == "replaced\n"
    call()
    assert (folder / "notes.txt").read_text() == NOTES


@tool
def request_access(call, folder):
    """What is granted already needs no question. test_dialogs.py has the rest."""
    granted = call(path=folder, operations=["write"], reason="To edit the notes")
    assert granted == f"Granted: {folder.parent}"
