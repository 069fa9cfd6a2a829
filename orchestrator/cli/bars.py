"""Progress bars for the commands that rewrite what is stored."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeRemainingColumn

from orchestrator.cli.output import note


class Bars:
    """Shows long work on stderr: a bar for each conversion, and each reason for waiting once."""

    def __init__(self) -> None:
        columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        self.progress = Progress(*columns, console=Console(stderr=True))
        self._bars: dict[str, TaskID] = {}
        self._reason = ""

    def waiting(self, reason: str) -> None:
        if reason != self._reason:
            self._reason = reason
            note(reason)

    def converted(self, what: str, done: int, total: int) -> None:
        if what not in self._bars:
            self.progress.start()
            self._bars[what] = self.progress.add_task(what)
        self.progress.update(self._bars[what], completed=done, total=total)

    def close(self) -> None:
        if self._bars:
            self.progress.stop()
