"""Signing in with the server's token."""

from flask import Response, request, url_for

from orchestrator_web.console.pages import go_to, render
from orchestrator_web.endpoints import engine
from orchestrator_web.http import guard


@guard.public
def sign_in() -> Response:
    home, wanted = url_for(".runs"), request.args.get("next", "")
    onward = go_to(wanted if wanted.startswith(home) and wanted.isprintable() else home)
    if guard.is_trusted() or not engine().settings.token:
        return onward
    if request.method == "GET":
        return render("login", refused=False)
    return (
        onward if guard.sign_in(engine(), onward, request.form.get("token", "")) else render("login", 403, refused=True)
    )


def sign_out() -> Response:
    response = go_to(url_for(".login"))
    guard.sign_out(response)
    return response
