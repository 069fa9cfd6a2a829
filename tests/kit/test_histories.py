import pytest

from orchestrator import Invalid, Orchestrator, Signal, Start, Steps, current_script, days, graph, script, task
from orchestrator.testing import Sandbox, check_history, export_history

tip = Signal("tip", int)
ran = []


@task
def step(name: str) -> str:
    ran.append(name)
    return name


def tour(*names, flagged=None):
    @script(name="tour", id="tour")
    def steps() -> Steps[None]:
        me, tips = current_script(), []
        me.on(tip, tips.append)
        yield days(1)
        for name in names:
            if name != flagged or me.version(name):
                yield step(f"{name} {tips} {me.now()} {me.random.random()}")

    return steps


@pytest.fixture
def exported(workflows, tmp_path):
    run = workflows.start(tour("a", "b")())
    run.signal(tip, 5)
    run.result()
    export_history(run, tmp_path / "tour.json")
    ran.clear()
    return tmp_path / "tour.json"


@pytest.mark.parametrize("code", [tour("a", "b"), tour("a", "x", "b", flagged="x"), tour("a", "b", "x", flagged="x")])
def test_the_same_code_and_flagged_changes_fit_and_no_task_runs(exported, code):
    check_history(code, exported)
    assert ran == []


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("b", "a"), r'At yield 2 the history has task step\(\{"name":"a \[5\].*yields task step\(\{"name":"b'),
        (("a",), "the code now ends"),
        (("a", "b", "c"), "the history ends, but the code now yields task step"),
    ],
)
def test_an_unflagged_change_fails_with_both_sides(exported, names, message):
    with pytest.raises(AssertionError, match=message):
        check_history(tour(*names), str(exported))


def test_a_bug_that_the_history_reaches_fails_with_its_cause(exported):
    @script(name="tour")
    def buggy() -> Steps[None]:
        yield days({}["missing"])

    with pytest.raises(AssertionError, match="raises KeyError") as failed:
        check_history(buggy, exported)
    assert isinstance(failed.value.__cause__, KeyError)


def test_an_open_run_is_checked_in_its_own_database_and_is_left_as_it_was(database_url):
    with Sandbox(database_url=database_url) as earlier:
        earlier.start(tour("a")())
    with Orchestrator(step, database_url=database_url) as engine:
        run = engine.run("tour")
        version = run.row().version
        check_history(tour("anything", "later"), run)

        @script(name="tour")
        def hasty() -> Steps[None]:
            yield step("now")

        with pytest.raises(AssertionError, match="history has timer"):
            check_history(hasty, run)
        assert run.row().version == version


def test_an_archived_run_is_checked_too(workflows, exported):
    assert workflows.retention.archive(days(0)).runs == 1
    check_history(tour("a", "b"), workflows.run("tour"))
    with pytest.raises(AssertionError, match="the code now ends"):
        check_history(tour("a"), workflows.run("tour"))


def test_what_cannot_be_checked_is_refused(workflows, exported, tmp_path):
    @graph
    def plain(start: Start) -> None:
        start.then(step("a"))

    @script
    def other() -> Steps[None]:
        yield step("a")

    with pytest.raises(Invalid, match="it is a graph"):
        export_history(workflows.start(plain()), tmp_path / "graph.json")
    with pytest.raises(Invalid, match="history of tour, not of other"):
        check_history(other, exported)
    exported.write_text("[]")
    with pytest.raises(Invalid, match="not a file that export_history"):
        check_history(other, exported)
