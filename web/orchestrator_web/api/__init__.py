"""The HTTP API. Each module has the routes and the models of one resource, and is thin over the client's verbs."""
