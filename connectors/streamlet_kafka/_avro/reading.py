"""Reads a record so that the branch of each union is kept."""

import io
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import inspect

from streamlet_kafka._avro.bounds import check_bounds
from streamlet_kafka._avro.branches import remembering
from streamlet_kafka._avro.schema import Node, Schema, names_of, short_name

_ALIKE = [("record", "map"), ("string", "enum"), ("bytes", "fixed")]
"""Kinds that Python cannot tell apart once they are read."""
_WITH_FIELDS = (inspect.StructType, inspect.DataclassType, inspect.TypedDictType)
_KINDS: dict[type, str] = {list: "array", dict: "map", str: "string", bytes: "bytes"}
_ANY = inspect.AnyType()


class Reader:
    """Makes a `kind` of Avro bytes, given their writer's schema. `schema` is the reader's."""

    def __init__(self, kind: Any, schema: Schema | None) -> None:
        self._type = kind
        self._info = inspect.type_info(kind)
        self._needs_tags = _has_tagged_struct(self._info, set())
        self._parsed = schema.parsed if schema else None
        self._renamed_fields = schema.renamed_fields if schema else {}

    def read(self, data: bytes, writer: Schema) -> Any:
        check_bounds(data, writer)
        value = _decoded(data, writer, self._parsed)
        if writer.has_choices or self._needs_tags:
            # A second read: asked for names while it resolves a reader's schema, fastavro
            # fails where one schema defines a branch and the other only refers to it.
            named = _decoded(data, writer, None, with_names=True)
            value, _ = self._marked(value, named, writer.root, self._info)
        return self.convert(value)

    def convert(self, value: Any) -> Any:
        return value if self._type is Any else msgspec.convert(value, self._type)

    def _marked(
        self, value: Any, named: Any, node: Node, info: inspect.Type
    ) -> tuple[Any, str | None]:
        """Return `value` with its branches kept, and its own branch if it is a string or bytes.

        `named` is the same value as its writer's `node` has it, with a (name, value) pair for each
        named branch. `info` is the type that it will be converted to.
        """
        branch = None
        if node.kind == "union" and named is not None:
            union, (node, named) = node, _taken(node, named)
            alike = next((kinds for kinds in _ALIKE if node.kind in kinds), ())
            if sum(each.kind in alike for each in union.branches) > 1:
                branch = node.name
        if not isinstance(value, dict | list):
            return value, branch

        info = _member_for(info, node)
        scalars = {}
        for key, inner_named, inner_node in self._parts(value, named, node):
            if not (inner_node.has_choices or self._needs_tags):
                continue
            value[key], its = self._marked(value[key], inner_named, inner_node, _type_at(info, key))
            if its:
                scalars[key] = value[key], its
        if isinstance(info, inspect.StructType) and isinstance(value, dict) and _names(info, node):
            value.setdefault(info.tag_field, info.tag)
        return remembering(value, branch, scalars), None

    def _parts(self, value: Any, named: Any, node: Node) -> Iterator[tuple[Any, Any, Node]]:
        if node.items:
            for key in named if isinstance(named, dict) else range(len(named)):
                yield key, named[key], node.items
        elif isinstance(named, dict):
            for name, field in node.fields.items():
                if name in value:
                    yield name, named[name], field
                    continue
                for renamed in self._renamed_fields.get(name, ()):
                    if renamed in value and renamed not in node.fields:
                        yield renamed, named[name], field


def _decoded(data: bytes, writer: Schema, reader: Any, *, with_names: bool = False) -> Any:
    from fastavro import schemaless_reader

    try:
        return schemaless_reader(
            io.BytesIO(data), writer.parsed, reader, return_named_type=with_names
        )
    except RecursionError:
        raise ValueError(
            "the record nests deeper than fastavro reads: flatten it, or install 'fastavro<1.15'"
        ) from None


def _taken(union: Node, named: Any) -> tuple[Node, Any]:
    """The branch that was read, and its value. A number, a date or the like gives the union."""
    name, inner = named if isinstance(named, tuple) else (_KINDS.get(type(named)), named)
    return next((branch for branch in union.branches if branch.name == name), union), inner


def _members(info: inspect.Type) -> Iterator[inspect.Type]:
    if isinstance(info, inspect.Metadata):
        yield from _members(info.type)
    elif isinstance(info, inspect.UnionType):
        for member in info.types:
            yield from _members(member)
    else:
        yield info


def _member_for(info: inspect.Type, node: Node) -> inspect.Type:
    """The one of a union's types that msgspec should make of a record, a map or an array."""
    if node.kind == "array":
        wanted: Any = (inspect.CollectionType, inspect.TupleType)
    else:
        wanted = (*_WITH_FIELDS, inspect.DictType)
    members = [member for member in _members(info) if isinstance(member, wanted)]
    structs = [each for each in members if isinstance(each, inspect.StructType)]
    by_full_name = [each for each in structs if each.tag == node.name]
    by_name = [each for each in structs if _names(each, node)]
    return next(iter(by_full_name or by_name or members), _ANY)


def _names(struct: inspect.StructType, node: Node) -> bool:
    """Whether this is a tagged Struct for that record."""
    names = names_of(struct.cls) if struct.tag is not None else []
    return node.kind == "record" and short_name(node.name) in map(short_name, names)


def _type_at(info: inspect.Type, key: Any) -> inspect.Type:
    if isinstance(info, _WITH_FIELDS):
        return next((field.type for field in info.fields if field.encode_name == key), _ANY)
    if isinstance(info, inspect.TupleType):
        return info.item_types[key] if key < len(info.item_types) else _ANY
    return getattr(info, "item_type", None) or getattr(info, "value_type", _ANY)


def _has_tagged_struct(info: inspect.Type, seen: set[type]) -> bool:
    for member in _members(info):
        inner = list(getattr(member, "item_types", ()))
        if isinstance(member, inspect.CollectionType | inspect.DictType):
            inner = [_type_at(member, 0)]
        elif isinstance(member, _WITH_FIELDS) and member.cls not in seen:
            seen.add(member.cls)
            inner = [field.type for field in member.fields]
        is_tagged = getattr(member, "tag", None) is not None
        if is_tagged or any(_has_tagged_struct(each, seen) for each in inner):
            return True
    return False
