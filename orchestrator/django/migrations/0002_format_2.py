"""The store's revision 0002."""

from django.db import migrations

from orchestrator.django.migrations import UpgradeTables


class Migration(migrations.Migration):
    atomic = False
    operations = (UpgradeTables(),)
