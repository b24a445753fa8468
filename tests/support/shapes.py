"""Types of the kinds that tools take and return."""

import dataclasses
import enum
import typing
from typing import Annotated, Literal, NamedTuple, NotRequired

from pydantic import BaseModel, Field, computed_field


class Color(enum.Enum):
    RED = "red"
    GREEN = "green"


class Priority(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Point(BaseModel):
    x: int
    y: int = 0


@dataclasses.dataclass
class Box:
    size: int
    labels: list[str] = dataclasses.field(default_factory=list)


class Movie(typing.TypedDict):
    title: str
    year: NotRequired[int]


class Shelf(typing.TypedDict, total=False):
    movies: list[Movie]


class Pair(NamedTuple):
    number: int
    word: str


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    bark: str


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


class Account(BaseModel):
    user_id: int = Field(alias="userId")
    cents: int = Field(0, serialization_alias="balance")
    password: str = Field("", exclude=True)

    @computed_field
    @property
    def is_empty(self) -> bool:
        return not self.cents
