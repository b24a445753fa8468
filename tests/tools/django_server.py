"""Tools that return Django's query sets, over the database file that is its argument."""

import sys

import django
from django.conf import settings
from django.db import connection, models
from django.utils.translation import gettext_lazy
from pydantic import BaseModel

from mcptoolforge import MCPServer

settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}}
)
django.setup()


class Book(models.Model):
    title = models.TextField()
    cost = models.IntegerField()

    class Meta:
        app_label = "shop"


class Listed(BaseModel):
    title: str


with connection.schema_editor() as editor:
    editor.create_model(Book)
Book.objects.create(title="Emma", cost=3)

server = MCPServer("shop")


@server.tool
def values() -> dict:
    return {"books": Book.objects.values("title"), "label": gettext_lazy("Books")}


@server.tool
def typed() -> list[Listed]:
    return Book.objects.all()


@server.tool
def instances() -> models.QuerySet[Book]:
    return Book.objects.all()


@server.tool
def imported() -> list[str]:
    return [name for name in ("numpy", "pandas", "polars") if name in sys.modules]


server.run()
