"""With no variables set, the shop uses shop.sqlite3 in the working directory, and needs no broker."""

import os
import secrets
from typing import Any

SECRET_KEY = os.environ.get("SHOP_SECRET_KEY") or secrets.token_urlsafe()
DEBUG = True
ROOT_URLCONF = "orchestrator_samples.django_shop.urls"
STATIC_URL = "static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
CELERY_BROKER_URL = os.environ.get("SHOP_BROKER_URL", "memory://localhost")

# libpq reads the rest from PGHOST, PGPORT, PGUSER and PGPASSWORD.
_POSTGRESQL = {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ.get("SHOP_DATABASE"), "CONN_MAX_AGE": 600}
_SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.sqlite3"}
DATABASES: dict[str, Any] = {"default": {**(_POSTGRESQL if _POSTGRESQL["NAME"] else _SQLITE), "ATOMIC_REQUESTS": True}}

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "orchestrator.django",
    "orchestrator_samples.django_shop.store",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
