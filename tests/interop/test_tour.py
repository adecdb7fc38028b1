"""docs/examples/tour.jsonl reads, and is refused the rest."""

import json
import subprocess

from harness import GRANTFS, REPO, TIMEOUT


def test_the_tour_reads_and_is_refused_the_rest(env, project):
    readme = project / "README.md"
    readme.write_text("A line of the README.\n" * 10)
    (project.parent / "outside.txt").write_text("private\n")

    with (REPO / "docs/examples/tour.jsonl").open() as tour:
        output = subprocess.check_output(
            [GRANTFS, "broker", "--read", "."], stdin=tour, cwd=project, env=env, timeout=TIMEOUT
        )
    replies = sorted(map(json.loads, output.splitlines()), key=lambda reply: reply["id"])
    consent, listing, read, stat, outside, write = replies

    assert consent["result"]["approvedPaths"] == [str(project)]
    assert [entry["name"] for entry in listing["result"]["entries"]] == ["README.md"]
    assert read["result"]["content"] == readme.read_text()[:80]
    assert stat["result"]["size"] == readme.stat().st_size
    assert outside["error"]["data"]["code"] == "PERMISSION_DENIED"
    assert write["error"]["data"]["code"] == "PERMISSION_DENIED"
    assert list(project.iterdir()) == [readme]
