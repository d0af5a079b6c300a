"""Reads a Parquet file block by block, as `Scanner` does a text file."""

from dataclasses import dataclass
from typing import Any

from streamlet.connector import Details
from streamlet_files._folders.storage import Storage
from streamlet_files._parquet.format import Parquet
from streamlet_files._source.position import Position


@dataclass(frozen=True, slots=True)
class RowBlock:
    payloads: list[bytes]
    start: Position

    def details(self, index: int) -> Details[Position]:
        row = self.start.offset + index + 1
        return Details(Position(row, row + 1, self.start.crc, self.start.stamp), f"row {row}")


class ParquetScanner:
    def __init__(self, storage: Storage, path: str, format: Parquet[Any]) -> None:
        from streamlet_files._parquet.reading import ParquetRows

        file, status = storage.open(path)
        self.close = file.close
        try:
            self._rows = ParquetRows(file, path, format.type)
        except BaseException:
            self.close()
            raise
        self.position = Position(crc=self._rows.footer_crc, stamp=status.stamp)
        self._blocks = self._rows.payloads(skip=0)

    def skip_to(self, target: Position) -> bool:
        """False if rows were read, and the file is no longer the one that they were read from."""
        is_same = not target.offset or target.crc == self.position.crc
        self.position = Position(target.offset, target.line, self.position.crc, self.position.stamp)
        self._blocks = self._rows.payloads(skip=target.offset)
        return is_same

    def next_block(self) -> RowBlock | None:
        if (payloads := next(self._blocks, None)) is None:
            return None
        block = RowBlock(payloads, self.position)
        self.position = block.details(len(payloads) - 1).after
        return block

    def share_read(self) -> float:
        return self.position.offset / max(self._rows.count, 1)
