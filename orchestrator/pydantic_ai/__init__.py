"""Makes a Pydantic AI agent durable. It needs the `pydantic-ai` extra, and uses only what a script and a client can.

`durability.py` has the capability, `steps.py` runs each model request and tool call as a step, `errors.py` carries
their errors back, `waits.py` waits for outside answers, and `streaming.py` feeds the run's event stream.
"""

try:
    import pydantic_ai.durable_exec  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("Run `pip install 'durable-orchestrator[pydantic-ai]'`.")
    raise

from orchestrator.pydantic_ai.durability import OrchestratorDurability
from orchestrator.pydantic_ai.steps import StepOptions
from orchestrator.pydantic_ai.waits import resolve_external_event

__all__ = ["OrchestratorDurability", "StepOptions", "resolve_external_event"]
