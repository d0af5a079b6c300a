"""A dict and a list that remember which branch of a union was read, and are otherwise plain.

A string or bytes cannot remember its own, since msgspec encodes no subclass of either. So the
dict or list that holds it does.
"""

from typing import Any, Self


class BranchDict(dict[str, Any]):
    branch: str | None = None
    """The branch that this record or map was read from."""
    scalars: dict[Any, tuple[Any, str]] | None = None
    """By key: a value that was read, and its branch. It counts while the value is unchanged."""

    def copy(self) -> Self:
        copied = type(self)(self)
        copied.branch, copied.scalars = self.branch, self.scalars
        return copied

    def __or__(self, other: Any) -> Any:
        if not isinstance(other, dict):
            return NotImplemented
        merged = self.copy()
        merged.update(other)
        return merged


class BranchList(list[Any]):
    scalars: dict[Any, tuple[Any, str]] | None = None


def remembering(value: Any, branch: str | None, scalars: dict[Any, tuple[Any, str]]) -> Any:
    """`value` itself, if there is nothing to remember."""
    if not branch and not scalars:
        return value
    marked = BranchDict(value) if isinstance(value, dict) else BranchList(value)
    marked.scalars = scalars
    if isinstance(marked, BranchDict):
        marked.branch = branch
    return marked


def remembered_branch(value: Any, holder: Any, key: Any) -> str | None:
    """The branch that `value`, which is at `key` in `holder`, was read from."""
    if isinstance(value, BranchDict):
        return value.branch
    if isinstance(holder, BranchDict | BranchList) and holder.scalars and key in holder.scalars:
        read, branch = holder.scalars[key]
        return branch if read == value else None
    return None
