from tests.engine.conftest import calls, engine

__all__ = ["calls", "engine"]
