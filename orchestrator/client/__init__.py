"""The verbs that programs, the HTTP API and the command line all use. It may import the runtime and all below that.

`engine.py` has `Orchestrator`, and `handle.py` has `RunHandle`. Both rest on `core.py`, which owns the runtime.
`starts.py` and `json_graphs/` turn calls into commands. `reading/` turns stored runs into the models in `views/`.
`admin.py` and `serving.py` have what only the command line and a server need.
"""
