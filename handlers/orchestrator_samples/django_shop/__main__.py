"""The project's manage.py, as in `python -m orchestrator_samples.django_shop migrate`."""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "orchestrator_samples.django_shop.settings")
    execute_from_command_line(sys.argv)
