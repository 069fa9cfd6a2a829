"""The app for `celery -A orchestrator.celery worker|beat|flower`. It loads ORCHESTRATOR_MODULES."""

from orchestrator.client.engine import Orchestrator

engine = Orchestrator()
app = engine.celery
