"""What each worker and reaper says about itself."""

from enum import StrEnum

from msgspec import Struct

from orchestrator.model.homes import Fit, Wanted, fit


class Duty(StrEnum):
    WORKER = "worker"
    REAPER = "reaper"


class Presence(Struct, frozen=True, omit_defaults=True):
    id: str
    duty: Duty
    started_at: int
    seen_at: int
    alive_until: int  # unless it is seen again
    queues: list[str] | None = []
    tasks: list[str] = []
    workflows: list[str] = []
    concurrency: int = 0
    pool: str = ""
    abandoned: int = 0  # timed-out attempts whose threads still run
    reached: dict[str, int] = {}
    standing_in: bool = False  # a reaper inside a worker, for want of a beat
    homes: dict[str, str] = {}  # Where each of its tasks and workflows is defined.
    modules: list[str] = []
    stopping: bool = False  # The worker finishes its tasks, and takes no more.
    received_at: int = 0  # About when the worker last received a message.
    problems: list[str] = []  # A sentence for each part of the process that is failing or stuck.
    problems_until: int = 0  # They count until then. A reaper whose sweeps fail is not alive, but it still reports.

    def fit(self, wanted: Wanted) -> Fit:
        return fit(wanted, self.homes, self.modules)

    def serves(self, queue: str) -> bool:
        return self.duty is Duty.WORKER and (self.queues is None or queue in self.queues)
