"""A stand-in for S3: moto, on a free loopback port, with made-up credentials."""

import os
import re
import sys
import uuid
from pathlib import Path

import httpx

from tests.support.processes import Process
from tests.support.services import Service

BUCKET = "payloads"


class ObjectStore(Service):
    ready_text = "The object store is ready."

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def env(self) -> dict[str, str]:
        """With keys and an endpoint given, obstore looks for credentials nowhere else."""
        return {
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT": self.url,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ENDPOINT_URL_S3": self.url,
            "NO_PROXY": "127.0.0.1",
        }

    def start(self) -> None:
        super().start()
        self._ask("PUT", "").raise_for_status()

    def new_folder(self) -> str:
        """Return a value for ORCHESTRATOR_PAYLOAD_URL, under which there is nothing yet."""
        return f"s3://{BUCKET}/{uuid.uuid4().hex[:12]}"

    def set_down(self, down: bool) -> None:
        """While it is down, it refuses the engine's requests with 503. It keeps its objects."""
        (self.directory / "down").touch() if down else (self.directory / "down").unlink(missing_ok=True)

    def names(self, folder: str) -> set[str]:
        prefix, found, more = folder.rpartition("/")[2] + "/", set[str](), {}
        while True:
            page = self._ask("GET", "", params={"list-type": "2", "prefix": prefix, **more}).raise_for_status().text
            found.update(re.findall(rf"<Key>{prefix}(.*?)</Key>", page))
            if not (token := re.search(r"<NextContinuationToken>(.*?)</", page)):
                return found
            more = {"continuation-token": token[1]}

    def read(self, folder: str, name: str) -> bytes:
        return self._ask("GET", f"/{folder.rpartition('/')[2]}/{name}").raise_for_status().content

    def write(self, folder: str, name: str, content: bytes | None) -> None:
        """With no content, delete the object."""
        method = "DELETE" if content is None else "PUT"
        self._ask(method, f"/{folder.rpartition('/')[2]}/{name}", content=content).raise_for_status()

    def downloads(self) -> int:
        """Return how many objects the engine has fetched so far."""
        return (self.directory / "downloads").stat().st_size

    def _ask(self, method: str, path: str, **options) -> httpx.Response:
        signed = "AWS4-HMAC-SHA256 Credential=made-up/20270101/us-east-1/s3/aws4_request, SignedHeaders=, Signature="
        headers = {"Authorization": signed, "X-From-Test": "1", "Content-Type": "application/octet-stream"}
        return httpx.request(method, f"{self.url}/{BUCKET}{path}", headers=headers, trust_env=False, **options)

    def _launch(self) -> Process:
        env = {**os.environ, **self.env, "PYTHONPATH": str(Path(__file__).parents[2])}
        return self._spawn(sys.executable, "-m", __name__, self.port, env=env)


def _serve(port: int) -> None:
    import logging

    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    s3 = create_backend_app("s3")
    Path("downloads").touch()

    def app(environ, start_response):
        if "HTTP_X_FROM_TEST" not in environ:
            if Path("down").exists():
                environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
                start_response("503 Service Unavailable", [("Content-Length", "0")])
                return []
            if environ["REQUEST_METHOD"] == "GET":
                with Path("downloads").open("ab") as downloads:
                    downloads.write(b".")
        return s3(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server("127.0.0.1", port, app, threaded=True)
    print(ObjectStore.ready_text, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
