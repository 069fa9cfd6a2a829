"""The internals of spectree and waitress that our adapters rely on. A failure here means that a library changed."""

import inspect
import socket
import threading

import httpx
import spectree
from spectree.plugins.flask_plugin import FlaskPlugin
from waitress.channel import HTTPChannel
from waitress.task import ErrorTask

from orchestrator_web import server
from tests.support.waiting import eventually


def hello(environ, start_response):
    start_response("200 OK", [])
    return [b"hello"]


def test_spectree_gives_a_plugin_the_view_and_its_models_in_the_order_that_ours_reads():
    names = list(inspect.signature(FlaskPlugin.validate).parameters)
    assert names[:6] == ["self", "func", "query", "json", "form", "headers"]


def test_spectree_hands_over_nested_definitions_only_once():
    specification = spectree.SpecTree("flask", nested_naming_strategy=lambda _parent, child: child)
    specification.models["Outer"] = {"$defs": {"Inner": {"type": "object"}}}
    assert specification._get_model_definitions() == {"Inner": {"type": "object"}}
    assert specification._get_model_definitions() == {}
    assert list(inspect.signature(specification._generate_spec).parameters) == []


def test_waitress_still_has_what_our_channel_overrides():
    assert HTTPChannel.error_task_class is ErrorTask
    assert "self.send_continue()" in inspect.getsource(HTTPChannel.received)
    assert {"writable", "total_outbufs_len"} <= vars(HTTPChannel).keys()
    assert "outbuf_lock" in inspect.getsource(HTTPChannel.write_soon)


def test_waitress_adds_a_thread_for_a_long_request_and_ends_every_thread_and_connection_when_stopped():
    before = set(threading.enumerate())

    def started():
        return [
            one for one in set(threading.enumerate()) - before if one.name.startswith(("waitress", "orchestrator-http"))
        ]

    with server.listen("127.0.0.1", 0, None) as listener, socket.socket() as idle:
        with server.serving(hello, listener) as limiter:
            idle.connect(listener.getsockname())
            assert httpx.get(server.url_of(listener), trust_env=False).text == "hello"
            ordinary = len(started())
            limiter.enter()
            assert len(started()) == ordinary + 1
        assert idle.recv(1) == b""
    eventually(lambda: not started())
