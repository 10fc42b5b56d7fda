"""Stands in for the shop's own systems. What they do is written to the folder `shop-data`."""

from pathlib import Path

PRICES_IN_CENTS = {"A1": 1200, "B2": 9900}

_DATA = Path("shop-data")


def pay_back(order: str, cents: int, idempotency_key: str) -> None:
    """Like a real payment service, this pays once for each key. It is also down on every first try."""
    tried = _file("tried", idempotency_key)
    if not tried.exists():
        tried.touch()
        raise ConnectionError("the payment service is unavailable")
    _file("refunds", idempotency_key).write_text(f"{order} {cents}\n")


def open_ticket(name: str) -> None:
    _file("tickets", name).touch()


def close_ticket(name: str) -> None:
    _file("tickets", name).unlink(missing_ok=True)


def _file(folder: str, name: str) -> Path:
    (_DATA / folder).mkdir(parents=True, exist_ok=True)
    return _DATA / folder / name
