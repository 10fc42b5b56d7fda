"""An agent that uses each of the SDK's dependencies. test_packaging.py runs it on their oldest versions."""

import datetime
import sys

from pydantic import BaseModel, Field, ValidationError

from chidori_client import chidori, run


class Order(BaseModel):
    cents: int = Field(alias="amount")
    day: datetime.date


class Receipt(BaseModel):
    note: str


def load(amount) -> Order:
    return Order(amount=amount, day="2026-01-02")


@chidori.tool
def charge(order: Order) -> int:
    """Charge for an order."""
    return order.cents


async def main(input):
    order = await chidori.step("load", load, 7)
    try:
        await chidori.step("load", load, "none")
    except ValidationError as error:
        assert error.errors()[0]["loc"] == ("amount",)
    assert await chidori.step("large", lambda: b"\xff" * 2**21) == b"\xff" * 2**21
    assert await chidori.prompt("paid", model="echo", schema=Receipt) == Receipt(note="paid")
    words = {"$defs": {"word": {"type": "string"}}, "properties": {"note": {"$ref": "#/$defs/word"}}}
    assert await chidori.prompt("paid", model="echo", schema=words) == {"note": "paid"}
    greeting = await chidori.template("Hello, {{ name }}", {"name": "Ada"})
    return {
        "prefix": sys.prefix,
        "order": [order.cents, order.day.isoformat()],
        "said": await chidori.prompt(greeting, model="echo", tools=[charge]),
        "cents": await charge(order),
    }


run(main)
