"""What a route needs, and whether the user of this request has it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from flask import current_app, g
from werkzeug.exceptions import Forbidden

from orchestrator.client.credentials import Credentials
from orchestrator.model.access import ROLES, RoleName, User
from orchestrator.model.errors import DefinitionError

View = TypeVar("View", bound=Callable[..., Any])

_ATTRIBUTE = "orchestrator_needs"


@dataclass(frozen=True)
class Need:
    role: RoleName | None
    """With None, the route is public."""
    scoped: bool = False
    redacted: bool = False
    reports_outages: bool = False
    """While the database is down, the guard goes by what it last knew."""

    def refusal(self, user: User) -> str | None:
        if self.role is None:
            return None
        if not user.has_role(self.role):
            return f"This needs the role {self.role}, and {user.name} has the role {user.role}."
        if user.workflows is not None and not self.scoped:
            return f"This is about all workflows, and {_limit_of(user)}."
        if not (user.payloads or self.redacted):
            return f"This can show payloads, which {user.name} may not see."
        return None


PUBLIC = Need(None)
UNDECLARED = Need("admin")


def needs(role: RoleName, *, scoped: bool = False, redacted: bool = False) -> Callable[[View], View]:
    """Declare the least role that may use a view. One that declares nothing is served only to admins.

    A user who is limited to some workflows is refused unless the view is `scoped`: it keeps to that limit itself.
    A user who is denied payloads is refused unless the view is `redacted`: it gives that user none.
    """
    if role not in ROLES:
        raise DefinitionError(f'needs() takes one of the roles {", ".join(ROLES)}, as in @needs("client").', "role")

    def declare(view: View) -> View:
        setattr(view, _ATTRIBUTE, Need(role, scoped, redacted))
        return view

    return declare


def public(view: View) -> View:
    """Serve a view to anyone who can reach the server."""
    setattr(view, _ATTRIBUTE, PUBLIC)
    return view


def reports_outages(view: View) -> View:
    """Put it above `needs`, on a view whose job is to say that the database is down."""
    setattr(view, _ATTRIBUTE, replace(getattr(view, _ATTRIBUTE), reports_outages=True))
    return view


def need_of(endpoint: str) -> Need:
    declared: Need | None = getattr(current_app.view_functions.get(endpoint), _ATTRIBUTE, None)
    if declared is None and endpoint.endswith(".static"):  # Flask makes these views, so nothing can decorate them.
        return PUBLIC if endpoint.endswith("orchestrator.console.static") else Need("viewer", True, True)
    return declared or UNDECLARED


@dataclass(frozen=True)
class Caller:
    user: User
    is_valid: Callable[[], bool] = lambda: True
    """Asks again whether the request would be let in. It works after the request's context is gone."""
    has_session: bool = False
    is_vouched_for: bool = False
    """A host or a proxy has named the user, and can be asked again only by a new request."""


def caller() -> Caller | None:
    """It is None for a stranger, and in a public view that has not asked the guard."""
    found: Caller | None = g.get("orchestrator_caller")
    return found


def current_user() -> User:
    """The user of this request. A public view has none."""
    found: Caller = g.orchestrator_caller
    return found.user


def sees_payloads() -> bool:
    return (found := caller()) is None or found.user.payloads


def is_limited() -> bool:
    return current_user().workflows is not None


def require_workflows(workflows: Iterable[str]) -> None:
    """Refuse a user who does not reach all of these. The refusal does not say what the others are."""
    user = current_user()
    if not all(map(user.reaches, workflows)):
        raise Forbidden(f"That belongs to another workflow, and {_limit_of(user)}.")


def require_id(workflow_id: str) -> bool:
    """Refuse a user who does not reach all the runs that have had the id. Returns False if a limited one finds none."""
    if not is_limited():
        return True
    workflows = Credentials(g.orchestrator).workflows_of(workflow_id)
    require_workflows(workflows)
    return bool(workflows)


def refuse_if_limited(what: str) -> None:
    if is_limited():
        raise Forbidden(f"{what}, because {_limit_of(current_user())}.")


def _limit_of(user: User) -> str:
    return f"{user.name} is limited to {', '.join(user.workflows or ())}"
