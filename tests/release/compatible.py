"""Says how a new JSON Schema, OpenAPI document or command line would break a program written for an old one."""

import dataclasses
import enum
import json

JSON_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}
ANY = frozenset(JSON_TYPES.values())


class Flow(enum.Enum):
    """Whether Baton takes the values of a schema or gives them."""

    IN = enum.auto()
    OUT = enum.auto()


@dataclasses.dataclass
class Place:
    """What a schema allows at one path."""

    types: set = dataclasses.field(default_factory=set)
    # The types of which any value is allowed, and the values of the others.
    open: set = dataclasses.field(default_factory=set)
    values: set = dataclasses.field(default_factory=set)
    # The keys that every object here has.
    required: set | None = None


def resolve(schema, root):
    for part in schema["$ref"].split("/")[1:]:
        root = root[part]
    return root


def alternatives(schema, root, seen):
    """The schema as a list of plain ones, each with the `$ref`s that led to it. A `$ref` in itself is left out."""
    if schema is True:
        schema = {}
    if schema is False or schema.get("$ref") in seen:
        return []
    groups = [alternatives(part, root, seen) for part in schema.get("allOf", [])]
    if "$ref" in schema:
        target = resolve(schema, root)
        groups.append(alternatives(target, root, seen | {schema["$ref"]}))
    for choice in [schema[key] for key in ("anyOf", "oneOf") if key in schema]:
        groups.append([a for part in choice for a in alternatives(part, root, seen)])
    found = [(schema, seen)]
    for group in groups:
        found = [(both(a, b), s | t) for a, s in found for b, t in group]
    return found


def both(first, second):
    properties = first.get("properties", {}) | second.get("properties", {})
    required = first.get("required", []) + second.get("required", [])
    return first | second | {"properties": properties, "required": required}


def listed(schema):
    return [schema["const"]] if "const" in schema else schema.get("enum")


def variant(schema):
    """What tells this object from the others of a choice: a required key that has one value."""
    properties = schema.get("properties", {})
    for key in schema.get("required", []):
        values = isinstance(properties.get(key), dict) and listed(properties[key])
        if values and len(values) == 1:
            return f"<{key}={values[0]}>"
    return ""


def places(schema, root, path="", seen=frozenset(), found=None):
    found = {} if found is None else found
    choice = alternatives(schema, root, seen)
    for plain, refs in choice:
        here = path + (variant(plain) if len(choice) > 1 else "")
        place = found.setdefault(here, Place())
        values = listed(plain)
        types = plain.get("type") or {JSON_TYPES[type(v)] for v in values or []} or ANY
        types = {types} if isinstance(types, str) else set(types)
        place.types |= types
        place.open |= set() if values else types
        place.values |= {json.dumps(value) for value in values or []}
        if "object" in types:
            required = set(plain.get("required", []))
            place.required = required & (
                required if place.required is None else place.required
            )
        below = {f".{key}": part for key, part in plain.get("properties", {}).items()}
        for key, step in [("additionalProperties", ".*"), ("items", "[]")]:
            if isinstance(plain.get(key), dict):
                below[step] = plain[key]
        for step, part in below.items():
            places(part, root, here + step, refs, found)
    return found


def schema_breaks(name, flow, old, new, roots=None):
    old_root, new_root = roots or (old, new)
    now = places(new, new_root, name)
    for path, was in places(old, old_root, name).items():
        place = now.get(path)
        if place is None:
            yield f"{path} is gone"
            continue
        if was.types - place.types or (flow is Flow.OUT and place.types - was.types):
            yield f"{path} was {sorted(was.types)}, and is {sorted(place.types)}"
        elif flow is Flow.IN and was.open - place.open:
            yield f"{path} takes only {sorted(place.values)}"
        for value in was.values - place.values:
            if JSON_TYPES[type(json.loads(value))] not in place.open:
                yield f"{path} has lost the value {value}"
        if was.required is not None and place.required is not None:
            if flow is Flow.IN:
                yield from (
                    f"{path}.{k} is now required" for k in place.required - was.required
                )
            else:
                yield from (
                    f"{path}.{k} may now be absent"
                    for k in was.required - place.required
                )


def schema_of(value):
    """The shape of a sample."""
    schema = {"type": JSON_TYPES[type(value)]}
    if isinstance(value, dict):
        schema["properties"] = {key: schema_of(part) for key, part in value.items()}
    if isinstance(value, list) and value:
        shapes = {json.dumps(schema_of(part)) for part in value}
        schema["items"] = {"anyOf": [json.loads(shape) for shape in sorted(shapes)]}
    return schema


def paired(name, old, new, compare):
    """Compares the entries that have the same key."""
    for key, was in old.items():
        if key in new:
            yield from compare(f"{name} {key}".strip(), was, new[key])
        else:
            yield f"{name} {key} is gone".strip()


def openapi_breaks(old, new):
    def bodies(name, flow, was, now):
        def compare(name, was, now):
            schemas = was.get("schema", {}), now.get("schema", {})
            return schema_breaks(name, flow, *schemas, (old, new))

        return paired(name, was.get("content", {}), now.get("content", {}), compare)

    def inputs(operation):
        """The parameters and the presence of a body, as one object."""
        found = {f"{p['in']}:{p['name']}": p for p in operation.get("parameters", [])}
        if "requestBody" in operation:
            found["body"] = operation["requestBody"]
        return {
            "type": "object",
            "properties": {key: p.get("schema", {}) for key, p in found.items()},
            "required": [key for key, p in found.items() if p.get("required")],
        }

    def response(name, was, now):
        return bodies(name, Flow.OUT, was, now)

    def operation(name, was, now):
        yield from schema_breaks(name, Flow.IN, inputs(was), inputs(now), (old, new))
        requests = was.get("requestBody", {}), now.get("requestBody", {})
        yield from bodies(f"{name} request", Flow.IN, *requests)
        yield from paired(name, was["responses"], now["responses"], response)
        ways = now.get("security") or []
        if ways and any(way not in ways for way in was.get("security") or [{}]):
            yield f"{name} needs other credentials: {ways}"

    def route(name, was, now):
        return paired(name, was, now, operation)

    return paired("", old["paths"], new["paths"], route)


def command_breaks(name, old, new):
    def argument(name, was, now):
        for key in ["short", "takes_value", "repeats"]:
            if was[key] and was[key] != now[key]:
                yield f"{name} has changed its `{key}`"
        if now["takes_value"] and not was["takes_value"]:
            yield f"{name} now takes a value"
        if now["values"] and not set(was["values"] or [None]) <= set(now["values"]):
            yield f"{name} takes only {now['values']}"

    yield from paired(name, old, new, argument)
    for key, now in new.items():
        if now["required"] and not old.get(key, {}).get("required"):
            yield f"{name} {key} is now required"
