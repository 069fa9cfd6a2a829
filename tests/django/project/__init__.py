"""A Django project with one app, which is this package. Its tests run in a process of their own."""
