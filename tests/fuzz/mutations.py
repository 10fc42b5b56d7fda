"""Inputs that are nearly right, since those get furthest. No text here names a host, a program or a real path."""

import copy
import os

from google.protobuf.descriptor import FieldDescriptor

# The suite's share. `make fuzz` multiplies it, and `SEED` gives other inputs.
SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
SEED = int(os.environ.get("FUZZ_SEED", "0"))

TEXTS = [
    "",
    " ",
    "a",
    "x.py",
    "a/b",
    "a/../..",
    ".",
    "-",
    "*",
    "[",
    "%s{}",
    "\0",
    "a\nb",
    "\x1b[2J",
    "é😀",
    "=",
    ":",
    "x" * 600,
]
INTEGERS = [0, 1, 2, 3, 10_001, 2**31 - 1, 2**32 - 1, 2**53, 2**63 - 1, 2**64 - 1, -1, -(2**63)]
FLOATS = [0.0, 0.001, -1.5, 1e18, 1e308, 5e-324, float("inf"), float("nan")]
DOCUMENTS = [b"", b"null", b"1", b'"a"', b"{}", b"[]", b'{"a":', b"\xff", b"NaN", b"[" * 2000, b'{"$bytes": "!"}']
_VALUES = [
    None,
    True,
    [],
    {},
    [[]],
    [None],
    {"": {}},
    {"$bytes": "!"},
    {"$from": [1, "args"]},
    *TEXTS,
    *INTEGERS,
    *FLOATS[:6],
]


def mutated_value(random, value):
    """A copy with one part replaced, removed, repeated or moved."""
    root = [copy.deepcopy(value)]
    places = list(_places(root))
    holder, key = random.choice(places)
    other, other_key = random.choice(places)
    match random.randrange(6):
        case 0 if holder is not root:
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.append(copy.deepcopy(holder[key]))
        case 2:
            holder[key] = copy.deepcopy(other[other_key])
        case 3:
            holder[key] = random.choice([each for each in _VALUES if type(each) is type(holder[key])])
        case _:
            holder[key] = random.choice(_VALUES)
    return copy.deepcopy(root[0])


def _places(holder):
    for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(item, dict | list):
            yield from _places(item)


def mutated_bytes(random, data, pieces=()):
    """Return the data with a span cut, repeated, or replaced by noise or by one of the pieces."""
    start = random.randint(0, len(data))
    stop = start + random.choice([0, 1, 1, 4, 12, 100, len(data)])
    noise = random.randbytes(len(data[start:stop]))
    middle = random.choice([b"", noise, data[start:stop] * 2, *random.sample(pieces, min(3, len(pieces)))])
    return data[:start] + middle + data[stop:]


def fill(random, message, likely):
    """Set a protobuf message's fields. `likely` has, by name, the values that the daemon would accept."""
    for field in message.DESCRIPTOR.fields:
        if field.name in likely and random.random() < 0.85:
            message.MergeFrom(type(message)(**{field.name: random.choice(likely[field.name])}))
        elif random.random() < 0.25:
            _fill_field(random, message, field, likely)
    return message


def _fill_field(random, message, field, likely):
    place = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        key, item = random.choice(TEXTS), field.message_type.fields_by_name["value"]
        fill(random, place[key], likely) if item.message_type else place.update({key: _scalar(random, item)})
    elif field.is_repeated:
        for _ in range(random.randint(1, 3)):
            fill(random, place.add(), likely) if field.message_type else place.append(_scalar(random, field))
    elif field.message_type:
        fill(random, place, likely).SetInParent()
    else:
        setattr(message, field.name, _scalar(random, field))


_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_ENUM: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_UINT32: range(2**32),
    FieldDescriptor.CPPTYPE_INT64: range(-(2**63), 2**63),
    FieldDescriptor.CPPTYPE_UINT64: range(2**64),
}


def _scalar(random, field):
    if allowed := _RANGES.get(field.cpp_type):
        return random.choice([number for number in INTEGERS if number in allowed])
    choices = {
        field.TYPE_BOOL: [True],
        field.TYPE_STRING: TEXTS,
        field.TYPE_BYTES: DOCUMENTS,
        field.TYPE_DOUBLE: FLOATS,
    }
    return random.choice(choices[field.type])
