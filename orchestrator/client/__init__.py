"""The verbs that programs, the HTTP API and the command line all use."""
