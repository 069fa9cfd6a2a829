import pytest
from flask import Flask

from orchestrator import Orchestrator
from orchestrator_web import blueprint, create_app
from tests.web import flows

TOKEN = "s3cret-token"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
ELSEWHERE = "192.0.2.7"  # only ever written into a WSGI environ


@pytest.fixture
def engine():
    with Orchestrator(flows, eager=True) as made:
        yield made


@pytest.fixture
def locked():
    with Orchestrator(flows, eager=True, token=TOKEN) as made:
        yield made


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
        {"Host": "other.example:8080", "Origin": "http://other.example:8080", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.other.example"},
        {"X-Forwarded-For": ELSEWHERE},
    ],
    ids=str,
)
def test_another_site_can_neither_drive_nor_read_a_loopback_server(http, headers):
    assert http.post("/own", headers=headers).status_code == 403
    assert http.post("/trigger-workflow", json={"workflowType": "echo"}, headers=headers).status_code == 403
    assert http.get("/workflows", headers=headers).status_code == 403
    assert http.get("/workflows").json() == []


@pytest.mark.parametrize("host", ["localhost:8080", "127.0.0.1:8080", "[::1]:8080", "shop.localhost", "LocalHost"])
def test_the_servers_own_pages_are_served_under_any_loopback_name(http, host):
    assert http.post("/own", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_a_link_from_another_site_opens_but_its_form_does_not(http):
    navigation = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    opened = http.get("/workflows", headers=navigation)
    assert (opened.status_code, opened.headers["X-Frame-Options"]) == (200, "DENY")
    assert http.post("/own", headers=navigation).status_code == 403


def test_without_a_token_another_machine_is_refused_under_any_server(engine, client_of):
    refused = client_of(create_app(engine), ELSEWHERE).get("/workflows")
    assert (refused.status_code, "ORCHESTRATOR_TOKEN" in refused.json()["detail"]) == (403, True)


@pytest.mark.parametrize("address", ["127.0.0.1", ELSEWHERE])
def test_with_a_token_every_route_needs_it(locked, client_of, address):
    app = create_app(locked)
    http = client_of(app, address, base_url="http://flows.example")
    open_to_all = set()
    for rule in app.url_map.iter_rules():
        path = rule.rule.replace("<any(cancel, terminate, retry, reset):verb>", "cancel")
        for method in rule.methods - {"HEAD", "OPTIONS"}:
            answer = http.request(method, path)
            if answer.status_code != 401 and "/ui/login" not in answer.headers.get("Location", ""):
                open_to_all.add(rule.rule)
    assert {path for path in open_to_all if not path.startswith(("/ui/login", "/ui/static"))} == {"/", "/health"}
    assert http.get("/workflows", headers={"Authorization": "Bearer s3cret"}).status_code == 401
    assert http.get("/workflows", headers=BEARER).status_code == 200


def test_health_is_bare_without_the_token(locked, client_of):
    http = client_of(create_app(locked), ELSEWHERE)
    assert http.get("/health").json().keys() == {"status"}
    assert http.get("/health", headers=BEARER).json()["checks"]["database"]["status"] == "ok"


def test_mounting_the_api_leaves_the_other_routes_of_an_app_alone(engine, client_of):
    app = Flask("shop")
    app.add_url_rule("/hello", "hello", lambda: "hello", methods=["POST"])
    app.register_blueprint(blueprint(engine), url_prefix="/flows")
    local, remote = client_of(app), client_of(app, ELSEWHERE, headers={"Origin": "https://other.example"})

    hello = remote.post("/hello")
    assert (hello.text, "X-Frame-Options" in hello.headers) == ("hello", False)
    assert remote.get("/nowhere").headers["Content-Type"].startswith("text/html")
    assert remote.get("/flows/workflows").status_code == 403
    assert local.get("/flows/workflows/w").json()["status"] == 404
    started = local.post("/flows/trigger-workflow", json={"workflowType": "echo", "id": "w"})
    assert started.headers["Location"] == "/flows/workflows/w"
    assert all(path.startswith("/flows/") for path in local.get("/flows/openapi.json").json()["paths"])


def test_an_app_with_its_own_login_can_leave_the_guard_out(engine, client_of):
    app = Flask("shop")
    app.register_blueprint(blueprint(engine, guarded=False))
    assert client_of(app, ELSEWHERE).get("/workflows").status_code == 200


def test_the_api_and_the_business_routes_can_be_served_apart(engine, client_of):
    business, operator = client_of(create_app(engine, api=False)), client_of(create_app(engine, routes=[]))
    assert [business.post("/own").status_code, business.get("/workflows").status_code] == [200, 404]
    assert [operator.post("/own").status_code, operator.get("/workflows").status_code] == [404, 200]
    assert business.get("/health").status_code == 200
