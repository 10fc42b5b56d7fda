"""Stands in for your own systems: a database of orders, a payment provider and help pages."""

from dataclasses import dataclass


@dataclass
class Order:
    item: str
    cents: int


ORDERS = {"A1": Order("kettle", 2400), "A2": Order("sofa", 89000)}
HELP = ["A refund reaches your card within five days.", "Delivery takes two days, and is free over $50."]


def find_order(order: str) -> Order:
    if order not in ORDERS:
        raise LookupError(f"there is no order {order}; try A1 or A2")
    return ORDERS[order]


def refund(order: str, cents: int, *, idempotency_key: str) -> str:
    """Pass the key to your payment provider, so that a repeated request refunds only once."""
    print(f"refunded {cents} cents for {order}, with key {idempotency_key}")
    return f"R-{order}"


def search_help(query: str) -> list[str]:
    return [page for page in HELP if any(word in page.lower() for word in query.lower().split())]
