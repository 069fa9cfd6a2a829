"""A new user's first days, as a script: plain control flow that survives restarts."""

import logging
import secrets
from typing import Annotated

from flask import Blueprint, Response
from pydantic import StringConstraints
from sqlalchemy import Column, Table, Text, delete, select

from orchestrator import (
    Fail,
    Orchestrator,
    Refused,
    Steps,
    Update,
    current,
    current_script,
    days,
    script,
    seconds,
    side_effect,
    task,
    until,
)
from orchestrator_samples import scaled, storage
from orchestrator_samples.starting import SampleRun, accepted
from orchestrator_web.endpoints import Shape, endpoint, engine, needs

TAG = "Onboarding sample"
REMINDERS = 2

Email = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, max_length=200, pattern=r"^[\w.+'-]+@[\w.-]+$")
]
Code = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, max_length=64)]

log = logging.getLogger(__name__)
confirm_email = Update("confirmEmail", str, str)
users = Table(
    "sample_users",
    storage.metadata,
    Column("email", Text, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
)


@task(name="DeleteUser")
def delete_user() -> None:
    with storage.transaction() as connection:
        connection.execute(delete(users).where(users.c.id == current().step_key))


@task(name="CreateUser", undo=delete_user, undo_in_doubt=True)
def create_user(email: str) -> str:
    user_id = current().idempotency_key  # It is the same on every attempt, so a repeat finds its own row.
    with storage.transaction() as connection:
        storage.insert_new(connection, users, email=email, id=user_id)
        if connection.scalar(select(users.c.id).where(users.c.email == email)) != user_id:
            raise Fail("This address already has an account.")
    return user_id


@task(name="SendMail")
def send_mail(to: str, text: str) -> None:
    log.info("Mail to %s: %s", to, text)  # The log stands in for a mailbox.


@script(name="Onboarding", id="onboarding-{email}")
def onboarding(email: Email) -> Steps[str]:
    """Create a user, have the address confirmed, and send tips three days later."""
    run = current_script()
    user_id = yield from create_user(email)
    code = yield from side_effect(lambda: secrets.token_hex(8))
    confirmed = False

    def confirm(given: str) -> str:
        nonlocal confirmed
        if not secrets.compare_digest(given.encode(), code.encode()):
            raise Refused("That is not the code in the mail.")
        confirmed = True
        return user_id

    run.on(confirm_email, confirm)
    run.stage("unconfirmed")
    for text in ["Welcome!", *["Please confirm your address."] * REMINDERS]:
        yield from send_mail(email, f"{text} Your code is {code}.")
        if (yield from until(lambda: confirmed, timeout=scaled(days(1)))):
            break
    else:
        raise Fail("The address was never confirmed.")  # The undo deletes the user.

    run.stage("confirmed")
    yield scaled(days(3))
    yield from send_mail(email, "Here are some tips to get you going.")
    run.stage("onboarded")
    return user_id


class SignUp(Shape):
    email: Email


class Confirmation(SignUp):
    code: Code


class ConfirmedUser(Shape):
    user_id: str


signing_up = Blueprint("onboarding", __name__, url_prefix="/onboarding")


def routes(_: Orchestrator) -> Blueprint:
    return signing_up


@signing_up.post("")
@needs("client")
@endpoint(TAG, {202: SampleRun}, 409)
def sign_up(json: SignUp) -> Response:
    """Sign a user up. The mail with the code goes to the worker's log."""
    return accepted(engine().start(onboarding(json.email), if_closed="allow_if_failed"))


@signing_up.post("/confirm")
@needs("client")
@endpoint(TAG, {200: ConfirmedUser}, 404, 422, 504)
def confirm_address(json: Confirmation) -> ConfirmedUser:
    """Confirm an address with the code from the mail."""
    run = engine().run(f"onboarding-{json.email}")
    return ConfirmedUser(user_id=run.update(confirm_email, json.code, timeout=seconds(10)))
