import sys

from tests.support.processes import ROOT


def test_right_code_passes_a_strict_type_check_and_each_wrong_line_fails_it(processes):
    modules = ["-m", "tests.typing.right", "-m", "tests.typing.wrong"]
    options = ["--strict", "--follow-imports=silent", "--config-file="]
    checked = processes.run(sys.executable, "-m", "mypy", *options, *modules, cwd=ROOT, timeout=170)
    assert checked.returncode == 0, checked.output
    assert "no issues found in 2 source files" in checked.output
