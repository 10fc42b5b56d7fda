"""Records what a time's ISO 8601 text leaves out: its zone, and its `fold` when clocks go back."""

import datetime
from typing import Any, TypeVar

Moment = TypeVar("Moment", datetime.datetime, datetime.time)


def can_record(moment: datetime.datetime | datetime.time) -> bool:
    """Return False for a zone that has rules but no IANA name, such as one from dateutil or pytz."""
    zone = moment.tzinfo
    return zone is None or zone.utcoffset(None) is not None or "zone" in details_of(moment)


def details_of(moment: datetime.datetime | datetime.time) -> dict[str, Any]:
    zone = moment.tzinfo
    details: dict[str, Any] = {"fold": 1} if moment.fold else {}
    if isinstance(zone, datetime.timezone):
        _, *name = zone.__getinitargs__()  # type: ignore[attr-defined]
        details["offset_name"] = name[0] if name else None
    elif zone is not None:
        from zoneinfo import ZoneInfo  # It is slow to import.

        if isinstance(zone, ZoneInfo) and zone.key:
            details["zone"] = zone.key
    return details


def restore(moment: Moment, details: dict[str, Any]) -> Moment:
    """Give a time that was parsed from its text, and so has only an offset, its recorded zone and fold."""
    zone, offset = moment.tzinfo, moment.utcoffset()
    if "zone" in details:
        from zoneinfo import ZoneInfo

        zone = ZoneInfo(details["zone"])
    elif "offset_name" in details and offset is not None:
        name = details["offset_name"]
        zone = datetime.timezone(offset) if name is None else datetime.timezone(offset, name)
    restored = moment.replace(tzinfo=zone, fold=details.get("fold", 0))
    if isinstance(moment, datetime.datetime) and restored.utcoffset() != offset:
        return moment.astimezone(zone)  # The zone's rules have changed since. The instant must stay the same.
    return restored
