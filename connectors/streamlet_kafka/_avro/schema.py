"""A parsed schema as a graph of nodes, in which a reference to a named type is that type."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

NAMED = ("record", "enum", "fixed")


@dataclass(eq=False, slots=True)
class Node:
    kind: str
    """Avro's word for it: "record", "array", "union", "long" and so on."""
    name: str
    """What a union calls this branch: a named type's full name, and otherwise its kind."""
    reference: Any
    """Its schema, with each named type given only by name."""
    logical_type: str = ""
    aliases: Iterable[str] = ()
    fields: dict[str, "Node"] = field(default_factory=dict)
    items: "Node | None" = None
    """An array's items, or a map's values."""
    branches: list["Node"] = field(default_factory=list)
    """A union's branches, but for null."""
    by_index: list["Node"] = field(default_factory=list)
    """All of them, as a payload numbers them."""
    size: int = 0
    """Of a fixed."""
    may_be_empty: bool = False
    """A value of it takes no bytes."""
    has_choices: bool = False
    """It is or holds a union with two branches besides null, or may, through a recursive type."""


class Schema:
    """One schema: its `text` for a registry, `parsed` for fastavro, and `root` for us to walk."""

    def __init__(self, text: str, referenced: dict[str, Any] | None = None) -> None:
        """`referenced` holds the definitions that `text` takes from other subjects, by name."""
        from confluent_kafka.schema_registry.avro import parse_schema_with_repo

        text = text.strip()
        # Confluent's serializers register a bare primitive in this form, and a lookup must match.
        self.text = text if text.startswith(("{", "[")) else f'{{"type":{text}}}'
        self.parsed: Any = parse_schema_with_repo(self.text, referenced or {})
        self.has_choices = False
        """Some union has two branches besides null."""
        self.is_unbounded = False
        """A type holds itself, or an array's items take no bytes."""
        self.has_decimals = False
        self.renamed_fields: dict[str, list[str]] = {}
        """For each alias of a field, the names that it stands for."""
        self._definitions: dict[str, Any] = {}
        self._named: dict[str, Node] = {}
        self._unfinished: set[str] = set()
        self._probes: dict[Node, Any] = {}
        self.root = self._node(self.parsed)

    def fits(self, node: Node, value: Any) -> bool:
        from fastavro import parse_schema, validate

        if node not in self._probes:
            # Only a parsed record carries the definitions of the names in it.
            fields = [{"name": "value", "type": node.reference}]
            probe = {"type": "record", "name": "_StreamletProbe", "fields": fields}
            self._probes[node] = parse_schema(probe, dict(self._definitions))
        try:
            return validate({"value": value}, self._probes[node], raise_errors=False)
        except ValueError:  # A logical type raises at a value that it cannot convert.
            return False

    def _node(self, schema: Any) -> Node:
        if isinstance(schema, str):
            self.is_unbounded |= schema in self._unfinished
            primitive = Node(schema, schema, schema, may_be_empty=schema == "null")
            return self._named.get(schema, primitive)
        if isinstance(schema, list):
            branches = [self._node(branch) for branch in schema]
            node = Node("union", "union", [branch.reference for branch in branches])
            node.by_index = branches
            node.branches = [branch for branch in branches if branch.kind != "null"]
            self.has_choices |= len(node.branches) > 1
            node.has_choices = len(node.branches) > 1 or any(b.has_choices for b in branches)
            return node
        kind = "record" if schema["type"] == "error" else schema["type"]
        node = Node(kind, kind, schema, schema.get("logicalType", ""), schema.get("aliases", ()))
        self.has_decimals |= node.logical_type == "decimal"
        if kind in NAMED:
            node.name = node.reference = schema["name"]
            self._named[node.name], self._definitions[node.name] = node, schema
            self._unfinished.add(node.name)
            node.has_choices = True  # For the parts that refer back to it, as it is not yet known.
        if key := {"array": "items", "map": "values"}.get(kind):
            node.items = self._node(schema[key])
            node.reference = {"type": kind, key: node.items.reference}
        for each in schema["fields"] if kind == "record" else ():
            node.fields[each["name"]] = self._node(each["type"])
            for alias in each.get("aliases", ()):
                self.renamed_fields.setdefault(alias, []).append(each["name"])
        parts = [node.items] if node.items else node.fields.values()
        node.has_choices = any(part.has_choices for part in parts)
        node.size = schema["size"] if kind == "fixed" else 0
        if kind in ("null", "fixed", "record"):
            node.may_be_empty = not node.size and all(part.may_be_empty for part in parts)
        self.is_unbounded |= kind == "array" and all(part.may_be_empty for part in parts)
        self._unfinished.discard(node.name)
        return node


def short_name(name: str) -> str:
    return name.rpartition(".")[2]


def names_of(kind: type) -> list[str]:
    """The names by which a class chooses a branch: a Struct's tag, and then the class's own."""
    tag = getattr(getattr(kind, "__struct_config__", None), "tag", None)
    return [tag, kind.__name__] if isinstance(tag, str) else [kind.__name__]
