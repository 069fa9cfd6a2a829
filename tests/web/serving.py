"""Starts `web`, `dev` or `demo` as a process."""

import re

import httpx


def connect(process):
    """A client of a command that was given `--port 0`, once it is ready."""
    output = process.wait_for_output("Press Ctrl-C to stop.")
    return httpx.Client(base_url=re.search(r"http://127\.0\.0\.1:\d+", output)[0], timeout=90, trust_env=False)
