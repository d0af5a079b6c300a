"""Looks a payload over before fastavro reads it, where its schema lets a few bytes ask for much.

fastavro makes as many items as an array's count says, though they take no bytes, and takes
quadratic time over a decimal. Before 1.15, it follows a recursive type until the stack overflows.
"""

from streamlet_kafka._avro.schema import Node, Schema

MAX_DEPTH = 200
MAX_EMPTY_ITEMS = 100_000
MAX_DECIMAL_BYTES = 8192
_WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8}
_MALFORMED = "the payload is cut short, or does not fit the schema that it names"


def check_bounds(data: bytes, schema: Schema) -> None:
    if schema.is_unbounded or (schema.has_decimals and len(data) > MAX_DECIMAL_BYTES):
        _Walk(data).skip(schema.root, depth=1)


class _Walk:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0
        self._items_left = len(data) + MAX_EMPTY_ITEMS

    def skip(self, node: Node, depth: int) -> None:
        while node.kind == "union":
            if not 0 <= (index := self._long()) < len(node.by_index):
                raise ValueError(_MALFORMED)
            node = node.by_index[index]
        if (node.items or node.kind == "record") and depth > MAX_DEPTH:
            raise ValueError(f"the record nests over {MAX_DEPTH} levels deep: flatten it")
        if node.kind == "record":
            for field in node.fields.values():
                self.skip(field, depth + 1)
        elif node.items:
            while count := self._block():
                for _ in range(count):
                    if node.kind == "map":
                        self._advance(self._long())
                    self.skip(node.items, depth + 1)
        elif node.kind in ("string", "bytes", "fixed"):
            self._advance(size_bytes := node.size if node.kind == "fixed" else self._long())
            if node.logical_type == "decimal" and size_bytes > MAX_DECIMAL_BYTES:
                raise ValueError(
                    f"a decimal takes over {MAX_DECIMAL_BYTES:,} bytes: write it with fewer digits"
                )
        elif node.kind in ("int", "long", "enum"):
            self._long()
        else:
            self._advance(_WIDTHS.get(node.kind, 0))

    def _block(self) -> int:
        """How many items follow."""
        if (count := self._long()) < 0:
            self._long()  # Their size in bytes.
        self._items_left -= abs(count)
        if self._items_left < 0:
            raise ValueError(
                f"the payload counts over {MAX_EMPTY_ITEMS:,} more items than it has bytes"
            )
        return abs(count)

    def _long(self) -> int:
        zigzag = 0
        for place, byte in enumerate(self._data[self._at : self._at + 10]):
            zigzag |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                self._at += place + 1
                return (zigzag >> 1) ^ -(zigzag & 1)
        raise ValueError(_MALFORMED)

    def _advance(self, size_bytes: int) -> None:
        if not 0 <= size_bytes <= len(self._data) - self._at:
            raise ValueError(_MALFORMED)
        self._at += size_bytes
