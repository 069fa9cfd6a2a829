"""Random asyncio programs. Each choice is drawn from all that has happened, so any other order makes other steps."""

import asyncio
from contextlib import suppress
from random import Random

import anyio

from orchestrator import StepFailed, current_script


class Program:
    def __init__(self, shape, make_step, budget):
        """`make_step` gets a generator of random numbers. About `budget` parts are run in all."""
        self.random, self.trace = Random(shape), []
        self._make_step, self._budget = make_step, budget
        self._lock, self._limiter = asyncio.Lock(), anyio.CapacityLimiter(2)
        self._parts = 0

    def see(self, *what):
        self.trace.append(" ".join(map(str, what)))
        self.random.seed(f"{self.random.random()} {what} {current_script().now()}")

    async def step(self):
        try:
            self.see(await self._make_step(self.random))
        except StepFailed as error:
            self.see(error.failure.type)
            if self.random.random() < 0.3:
                raise

    async def part(self):
        self._parts += 1
        number, kinds = self._parts, _KINDS if self._parts < self._budget else [Program.step]
        kind = self.random.choice(kinds)
        self.see("begins", number, kind.__name__)
        try:
            await kind(self)
        except asyncio.CancelledError:
            self.see("canceled", number)
            raise
        self.see("ends", number)
        return number

    def parts(self):
        return [self.part() for _ in range(self.random.randint(2, 3))]

    def delay(self):
        return self.random.choice((0, 0.5, 1, 4))

    async def sequence(self):
        await self.part()
        await self.part()

    async def gather(self):
        outcomes = await asyncio.gather(*self.parts(), return_exceptions=self.random.random() < 0.5)
        self.see([type(one).__name__ for one in outcomes])

    async def task_group(self):
        async with asyncio.TaskGroup() as group:
            for part in self.parts():
                group.create_task(part)

    async def anyio_group(self):
        with anyio.move_on_after(self.delay() or None):
            async with anyio.create_task_group() as group:
                for _ in range(3):
                    group.start_soon(self.part)

    async def wait(self):
        tasks = [asyncio.create_task(part) for part in self.parts()]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        self.see([tasks.index(task) for task in done])
        for task in pending:
            task.cancel()

    async def as_completed(self):
        for one in asyncio.as_completed(self.parts()):
            self.see(await one)

    async def timeout(self):
        with suppress(TimeoutError):
            async with asyncio.timeout(self.delay()):
                await self.part()

    async def wait_for(self):
        with suppress(TimeoutError):
            await asyncio.wait_for(self.part(), self.delay() or None)

    async def sleep(self):
        await asyncio.sleep(self.delay())

    async def locked(self):
        async with self._lock if self.random.random() < 0.5 else self._limiter:
            await self.step()

    async def queue(self):
        queue = asyncio.Queue(1)

        async def produce():
            for _ in range(2):
                await queue.put(await self.part())

        async with asyncio.TaskGroup() as group:
            group.create_task(produce())
            for _ in range(2):
                self.see(await queue.get())

    async def clean_up(self):
        try:
            await self.part()
        finally:
            with anyio.CancelScope(shield=True):
                await self.step()

    async def shielded(self):
        await asyncio.shield(self.step())


_KINDS = [
    *(Program.step, Program.sequence, Program.gather, Program.task_group, Program.anyio_group, Program.wait),
    *(Program.as_completed, Program.timeout, Program.wait_for, Program.sleep, Program.locked, Program.queue),
    *(Program.clean_up, Program.clean_up, Program.shielded),
]
