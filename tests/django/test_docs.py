"""Follows docs/django.md in an empty folder, and then uses the console of that project in a browser."""

import re
import shlex

from playwright.sync_api import expect

from tests.support.ports import free_port
from tests.support.processes import ROOT

PAGE = (ROOT / "docs" / "django.md").read_text()
STAFF = "from django.contrib.auth.models import User; User.objects.create_user('ada', password='pw', is_staff=True)"


def test_the_page_works_as_written(processes, tmp_path, page):
    def run(commands):
        done = processes.run("sh", "-ec", commands, timeout=120)
        assert done.returncode == 0
        return done.output

    create, prepare, order, test = re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    run(create)
    for name, code in re.findall(r"^```python\n# (\S+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE):
        with (tmp_path / name).open("a") as file:
            file.write(f"\n{code}")
    *migrate, dev = prepare.splitlines()
    run("\n".join(migrate))
    worker = processes.start(*shlex.split(dev), "--port", free_port())
    address = f"127.0.0.1:{free_port()}"
    server = processes.python("manage.py", "runserver", address, "--noreload")
    assert "charged 4200" in run(order.replace("place_order(4200)", f"place_order(4200); {STAFF}"))
    assert worker.running and not (tmp_path / "orchestrator.db").exists()
    assert "1 passed" in run(test)

    server.wait_for_output(address)
    problems = []
    page.on("pageerror", problems.append)
    page.on("response", lambda response: response.status >= 400 and problems.append(response.url))
    page.goto(f"http://{address}/workflows/")
    page.get_by_label("Username").fill("ada")
    page.get_by_label("Password").fill("pw")
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("link", name="order-1").click()
    expect(page.locator("main")).to_contain_text("mark_paid")
    assert page.url.startswith(f"http://{address}/workflows/ui/runs/order-1")
    assert [problem for problem in problems if "favicon" not in str(problem)] == []
