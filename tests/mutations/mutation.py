"""A rule that the promise rests on, as an edit that takes it out of the source."""

from dataclasses import dataclass

SIMULATION = "the simulation"


@dataclass(frozen=True)
class Mutation:
    name: str
    rule: str
    file: str
    old: str
    new: str
    caught_by: str = SIMULATION

    def applied_to(self, source):
        if (count := source.count(self.old)) != 1:
            raise LookupError(f"{self.name}: {self.file} has {self.old!r} {count} times, not once")
        return source.replace(self.old, self.new)
