"""What a list of records gives each instance."""

import json
import re
from collections.abc import Iterator

from . import Json, digest, require


class Literal(str):
    """A number as it is written."""

    __slots__ = ()


def text_of(value: Json) -> str:
    return value if isinstance(value, str) else json_of(value)


def json_of(value: Json) -> str:
    if isinstance(value, Literal):
        return value
    if isinstance(value, list):
        return "[" + ",".join(map(json_of, value)) + "]"
    if isinstance(value, dict):
        members = (f"{json_of(name)}:{json_of(value[name])}" for name in sorted(value))
        return "{" + ",".join(members) + "}"
    return json.dumps(value, ensure_ascii=False)


def json_rows(text: str) -> Iterator[Json]:
    decoder = json.JSONDecoder(parse_int=Literal, parse_float=Literal)
    while text := text.lstrip():
        value, end = decoder.raw_decode(text)
        yield from value if isinstance(value, list) else [value]
        text = text[end:]


def table(text: str, separator: str) -> Iterator[list[str]]:
    mark, row = re.escape(separator), []
    cells = rf'((?:"(?:[^"]|"")*")?[^{mark}\r\n]*)({mark}|\r|\n|\Z)'
    for written, end in re.findall(cells, text):
        cell = re.sub(r"^[\s\ufeff]+", "", written).rstrip()
        row.append(cell[1:-1].replace('""', '"') if cell.startswith('"') else cell)
        if end != separator:
            yield from [row] if any(row) else []
            row = []


def csv_rows(text: str, key: str) -> Iterator[Json]:
    stated = re.match(r'(?i)"*sep=(.)"*[\r\n]', text)
    for separator in stated[1] if stated else ",;\t":
        rows = table(text[stated.end() if stated else 0 :], separator)
        names = [name.strip() for name in next(rows, [])]
        if key in names:
            for row in rows:
                yield {
                    name: it for name, it in zip(names, row, strict=False) if name or it
                }
            return
    require(False, "handoff", f"the list has no column {key!r}")


def field_of(value: Json) -> Json:
    if isinstance(value, list) and all(isinstance(it, str | bool) for it in value):
        return [text_of(it) for it in value]
    return text_of(value)


def blob_of_text(text: str) -> Json:
    return {"digest": digest(text.encode()), "size": len(text.encode())}


def listed_records(text: str, wanted: Json) -> tuple[list[str], list[Json]]:
    text, key = text.lstrip("\ufeff"), wanted["key"]
    keys, items = [], []
    for row in csv_rows(text, key) if wanted["format"] == "csv" else json_rows(text):
        taken = [key, *wanted.get("fields", []), *wanted.get("files", [])]
        has_all = all(row.get(name) is not None for name in taken)
        require(has_all, "handoff", "a record lacks a field that its node takes")
        keys.append(text_of(row[key]).strip())
        if keys[-1] != text_of(row[key]):
            row[key] = keys[-1]
        item = {
            "fields": {name: field_of(row[name]) for name in wanted.get("fields", [])},
            "files": {
                name: blob_of_text(text_of(row[name]))
                for name in wanted.get("files", [])
            },
            "record": "whole" in wanted and blob_of_text(json_of(row) + "\n"),
        }
        items.append({name: value for name, value in item.items() if value})
    return keys, items
