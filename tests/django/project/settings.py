import os
from importlib.util import find_spec
from urllib.parse import urlsplit

_url = urlsplit(os.environ["PROJECT_DATABASE"])
if _url.scheme == "sqlite":
    _database = {"ENGINE": "django.db.backends.sqlite3", "NAME": _url.path[1:]}
else:
    _database = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": _url.path[1:],
        "USER": _url.username,
        "HOST": _url.hostname,
        "PORT": _url.port,
        "OPTIONS": {"assume_role": _url.username, "server_side_binding": False, "options": "-c lock_timeout=20s"},
    }
DATABASES = {"default": {**_database, "ATOMIC_REQUESTS": True, "CONN_MAX_AGE": None}}

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "tests.django.project.urls"
LOGIN_URL = "/login"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TASKS_PACKAGE = "django.tasks" if find_spec("django.tasks") else "django_tasks"
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "orchestrator.django",
    "tests.django.project",
]
MIGRATION_MODULES = {"auth": None, "contenttypes": None}  # Making their tables at once is quicker.
SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
MIDDLEWARE = [
    "django.middleware.gzip.GZipMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
TASKS = {
    "default": {"BACKEND": "orchestrator.django.backend.DurableBackend", "QUEUES": ["default", "mail"]},
    "patient": {"BACKEND": "orchestrator.django.backend.DurableBackend", "OPTIONS": {"ATTEMPTS": 2}},
}
ORCHESTRATOR = {
    "MIDDLEWARE": ["tests.django.project.workflows.Stamp"],
    "LIFESPAN": "tests.django.project.workflows.lifespan",
    "LEASE_SECONDS": 10,
}
