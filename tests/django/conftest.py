"""Django's settings stay out of this process. The tests here run those in `project/` and the shop's as commands."""

from urllib.parse import urlsplit

import pytest

collect_ignore = ["project"]


def libpq_env(url):
    address = urlsplit(url)
    return {"PGHOST": address.hostname, "PGPORT": str(address.port), "PGUSER": address.username}


@pytest.fixture
def project_env(database_url):
    """The variables that put `project/` on an empty database of each kind."""
    return {"DJANGO_SETTINGS_MODULE": "tests.django.project.settings", "PROJECT_DATABASE": database_url}
