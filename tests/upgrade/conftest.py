import shutil
import subprocess

import pytest

from tests.support.processes import ROOT

RELEASE = "b6fadce"


@pytest.fixture(scope="session")
def old_release(tmp_path_factory):
    """The environment in which a command is that of release 0.1.0, on top of this environment's dependencies."""
    if not shutil.which("git") or subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=ROOT).returncode:
        pytest.skip(f"This needs git and commit {RELEASE}: clone the repository, or run `git fetch --unshallow`")
    directory = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE, "orchestrator"], cwd=ROOT, check=True, capture_output=True)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return {"PYTHONPATH": f"{directory}:{ROOT}"}
