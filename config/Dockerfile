# One image for every process. Build it from the repository's root: docker build -f config/Dockerfile .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY orchestrator orchestrator
COPY web web
COPY handlers handlers
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir .

FROM python:3.13-slim
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
RUN useradd --create-home --home-dir /app --uid 10001 orchestrator
USER 10001
# The working directory is importable: copy your own modules here.
WORKDIR /app
CMD ["orchestrator", "--help"]
