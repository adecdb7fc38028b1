"""Prints the licence files of the crates that grantfs links, each text once.

Usage: notices.py TARGET, in the project's folder.
"""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

NOTICE_NAMES = ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE")


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], text=True)


def notice_files(crate: Path) -> list[Path]:
    """Also those of code that a crate bundles in a subfolder."""
    files = (path for path in sorted(crate.rglob("*")) if path.is_file() and path.suffix != ".rs")
    return [path for path in files if path.name.upper().startswith(NOTICE_NAMES)]


def main(target: str) -> None:
    tree = cargo("tree", "--target", target, "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()[1:]}
    metadata = json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", target))
    users: dict[str, list[str]] = defaultdict(list)
    for crate in metadata["packages"]:
        name = f"{crate['name']} v{crate['version']}"
        if name not in linked:
            continue
        files = notice_files(Path(crate["manifest_path"]).parent)
        for path in files:
            users[path.read_text(errors="replace").strip()].append(name)
        if not files:
            users[f"Licensed under {crate['license']}. See {crate['repository']}"].append(name)
    for text, names in users.items():
        print("=" * 80, ", ".join(names), "", text, "", sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
