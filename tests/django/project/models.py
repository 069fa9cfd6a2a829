from django.db import models


class Note(models.Model):
    text = models.CharField(max_length=50, unique=True)
    about = models.ForeignKey("self", models.CASCADE, null=True)


def texts():
    return sorted(Note.objects.values_list("text", flat=True))
