"""The workflows that can be started, and the form that starts one."""

from flask import Response, request, url_for

from orchestrator.client.serving import new_id
from orchestrator.client.starts import StartOptions
from orchestrator.model import documents
from orchestrator.model.spec import ChildSpec, Definition, Kind
from orchestrator_web.api.starts import start_named
from orchestrator_web.console.forms import Form
from orchestrator_web.console.pages import ask, render
from orchestrator_web.endpoints import current_user, engine, needs
from orchestrator_web.http import access


def workflows() -> dict[str, Definition]:
    known = engine().catalog.definitions()
    names = sorted(filter(current_user().reaches, known), key=str.casefold)
    return {name: known[name] for name in names if known[name].spec.kind is Kind.CHILD}


@needs("viewer", scoped=True, redacted=True)
def catalog() -> Response:
    return render("workflows", workflows=workflows())


@needs("client", scoped=True, redacted=True)
def start(name: str) -> Response:
    access.require_workflows([name])
    definition = engine().catalog.find(name, Kind.CHILD, "workflow")
    form = Form(documents.parse(definition.schema), "Input")

    def submit() -> str:
        arguments = form.value(request.form)
        only = definition.parameters[0] if len(definition.parameters) == 1 else None
        # With the key, a double click starts only one run.
        options = StartOptions(id=request.form.get("id", "").strip() or None, idempotency_key=request.form.get("key"))
        handle = start_named(name, arguments.get(only) if only else arguments or None, options)
        return url_for(".run", workflow_id=handle.workflow_id)

    template = definition.spec.id if isinstance(definition.spec, ChildSpec) else ()
    id_format = "".join(p if isinstance(p, str) else f"{{{'.'.join(map(str, p))}}}" for p in template)
    return ask("start", submit, name=name, definition=definition, form=form, id_format=id_format, key=new_id())
