"""A support agent behind FastAPI. It needs the `pydantic-ai` extra, FastAPI and uvicorn, so the demo leaves it out."""
