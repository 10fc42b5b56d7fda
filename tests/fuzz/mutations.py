"""Inputs that are nearly right, since those get furthest. No text here names a host, a program or a real path."""

import copy
import json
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
# Python takes some of these for digits or spaces, and `int` refuses a number of this length.
_ODD_TEXTS = [
    "²",
    "٣",
    "\u2028",
    "İ",
    "\r\n",
    "\t",
    "\\",
    '"',
    "%",
    "/",
    "-1",
    "0",
    "1e999",
    "nan",
    "9" * 30,
    "9" * 5000,
]
_LONG = 100_000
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


def mutated_text(random, text, pieces=()):
    """Return the text with a few changes. Now and then a part is repeated until a slow pattern would show."""
    for _ in range(random.randint(1, 3)):
        start = random.randint(0, len(text))
        stop = start + random.choice([0, 0, 1, 1, 2, 5])
        middle = random.choice(["", random.choice(TEXTS), random.choice(_ODD_TEXTS), random.choice(pieces or TEXTS)])
        if random.random() < 0.004:
            part = text[start:stop] or middle or " "
            middle = part * (_LONG // len(part))
        text = text[:start] + middle + text[stop:]
    return text


def mutated_document(random, value, pieces=()):
    """Return a JSON value with a few changes, either to its structure or inside one of its strings."""
    for _ in range(random.choice([1, 1, 2, 3])):
        root = [copy.deepcopy(value)]
        strings = [(holder, key) for holder, key in _places(root) if isinstance(holder[key], str)]
        if strings and random.random() < 0.4:
            holder, key = random.choice(strings)
            holder[key] = mutated_text(random, holder[key], pieces)
            value = root[0]
        else:
            value = mutated_value(random, value)
    return value


def toml(document):
    tables = document.items() if isinstance(document, dict) else [("rule", document)]
    return "\n".join(f"{_toml_value(key)} = {_toml_value(item)}" for key, item in tables).encode()


def _toml_value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml_value(key)} = {_toml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml_value, value))}]"
    return "1979-05-27" if value is None else json.dumps(value, ensure_ascii=False)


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
