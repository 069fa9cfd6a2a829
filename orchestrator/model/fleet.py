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
    alive_until: int  # The process counts as dead after this time, unless it reports again.
    queues: list[str] | None = []
    tasks: list[str] = []
    workflows: list[str] = []
    concurrency: int = 0
    pool: str = ""
    abandoned: int = 0  # This many attempts have timed out while their threads still run.
    reached: dict[str, int] = {}
    standing_in: bool = False  # This reaper runs inside a worker, because no beat is running.
    homes: dict[str, str] = {}  # This says where each of its tasks and workflows is defined.
    modules: list[str] = []
    stopping: bool = False  # The worker finishes its tasks, and takes no more.
    received_at: int = 0  # The worker last received a message at about this time.
    problems: list[str] = []  # There is a sentence for each part of the process that is failing or stuck.
    problems_until: int = 0  # They count until then. A reaper whose sweeps fail is not alive, but it still reports.
    async_concurrency: int = 0
    async_full: bool = False  # It can begin no more async tasks. It keeps their messages until it can.
    key_ids: list[str] = []  # These are its encryption keys. The first seals.
    locked: bool = False  # It has none of the keys that the cluster's data is sealed with.

    def fit(self, wanted: Wanted) -> Fit:
        return fit(wanted, self.homes, self.modules)

    def serves(self, queue: str) -> bool:
        return self.duty is Duty.WORKER and (self.queues is None or queue in self.queues)
