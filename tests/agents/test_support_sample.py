"""The support sample: as a person uses it, with its service killed in mid-run, and in the test kit."""

import sys
import uuid

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from orchestrator import days
from orchestrator_samples.support import model
from orchestrator_samples.support.app import app
from tests.support.ports import free_port

PATIENCE_MS = 60_000


class Service:
    def __init__(self, processes):
        self._processes, self._port, self.lives = processes, free_port(), []
        self.url = f"http://127.0.0.1:{self._port}"

    def start(self, time_scale):
        env = {"ORCHESTRATOR_LEASE_SECONDS": "1", "ORCHESTRATOR_SAMPLES_TIME_SCALE": str(time_scale)}
        command = ["-m", "uvicorn", "orchestrator_samples.support.app:app", "--port", self._port]
        self.lives.append(self._processes.start(sys.executable, *command, env=env))
        self.lives[-1].wait_for_output("Uvicorn running")

    def calls(self):
        return [
            line
            for life in self.lives
            for line in life.output.splitlines()
            if line.startswith(("The model", "The tool"))
        ]


def test_a_chat_survives_a_kill_and_repeats_no_finished_call(processes, page):
    service = Service(processes)
    service.start(time_scale=0.5)
    page.goto(service.url)
    page.get_by_role("button", name="Ask").click()
    page.get_by_role("button", name="Approve").wait_for(timeout=PATIENCE_MS)
    page.get_by_role("button", name="Approve").click()
    service.lives[0].wait_for_output("The model begins turn 3.")
    service.lives[0].kill()

    service.start(time_scale=0.01)
    expect(page.get_by_role("status")).to_have_text("Done.", timeout=PATIENCE_MS)
    shown = page.locator("#chat li").all_inner_texts()
    assert len(shown) == 7
    assert shown[-1].startswith("Your refund is on its way") and shown[-1].count("Your") == 1
    # Only the request that the kill cut short may have been made twice.
    assert sorted(call for call in service.calls() if "turn 3" not in call) == [
        "The model begins turn 1.",
        "The model begins turn 2.",
        "The tool find_order runs.",
        "The tool refund runs.",
        "The tool track_parcel runs.",
    ]

    page.reload()
    expect(page.locator("#chat li")).to_have_text(shown, timeout=PATIENCE_MS)


@pytest.mark.parametrize(
    ("question", "approved", "answer"),
    [
        ("1001", False, "A colleague said no"),
        ("1001", None, "Nobody decided"),
        ("1002", None, "nothing to refund"),
        ("7", None, "cannot find"),
        ("<b>Hello</b>", None, "order's number"),
    ],
)
def test_no_refund_is_made_without_an_approval(workflows, monkeypatch, question, approved, answer):
    monkeypatch.setattr(model, "WORD_TIME", days(0))
    client, chat = TestClient(app), f"/chats/{uuid.uuid4()}"
    assert client.get(f"{chat}/events").status_code == 404
    for _ in range(2):
        assert client.put(chat, json={"question": question}).status_code == 202
    if approved is not None:
        client.post(f"{chat}/decisions/refund", json={"approved": approved})
    workflows.advance(days(4))
    assert answer in client.get(f"{chat}/events").text
    [summary] = workflows.list().items
    assert not [node for node in workflows.run(summary.workflow_id).outline() if "tool.refund" in node.spec.name]
    assert client.get(f"{chat}/events", headers={"Last-Event-ID": "nonsense"}).status_code == 400
