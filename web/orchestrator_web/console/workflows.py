"""The workflows that can be started, and the form that starts one."""

from flask import Response, request, url_for

from orchestrator.client.serving import new_id
from orchestrator.model import documents
from orchestrator.model.spec import ChildSpec, Definition, Kind
from orchestrator_web.console.forms import Form
from orchestrator_web.console.pages import ask, render
from orchestrator_web.endpoints import engine


def workflows() -> dict[str, Definition]:
    known = engine().catalog.definitions()
    return {name: known[name] for name in sorted(known, key=str.casefold) if known[name].spec.kind is Kind.CHILD}


def catalog() -> Response:
    return render("workflows", workflows=workflows())


def start(name: str) -> Response:
    definition = engine().catalog.find(name, Kind.CHILD, "workflow")
    form = Form(documents.parse(definition.schema), "Input")

    def submit() -> str:
        arguments = form.value(request.form)
        only = definition.parameters[0] if len(definition.parameters) == 1 else None
        handle = engine().start_by_name(
            name,
            arguments.get(only) if only else arguments or None,
            id=request.form.get("id", "").strip() or None,
            idempotency_key=request.form.get("key"),  # With the key, a double click starts only one run.
        )
        return url_for(".run", workflow_id=handle.workflow_id)

    template = definition.spec.id if isinstance(definition.spec, ChildSpec) else ()
    id_format = "".join(p if isinstance(p, str) else f"{{{'.'.join(map(str, p))}}}" for p in template)
    return ask("start", submit, name=name, definition=definition, form=form, id_format=id_format, key=new_id())
