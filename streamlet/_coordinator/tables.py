"""Holds sources back while a new table loads, so that no record meets half of it. No I/O."""

from collections.abc import Mapping

from streamlet._api.steps import TableStep
from streamlet._coordinator.splits import Splits
from streamlet._plan.plan import Plan
from streamlet._plan.tables import tables_read_for
from streamlet._store.manifest import KeyedState, Manifest


class NewTables:
    """A table is new until a checkpoint completes that began after its sources had caught up.

    That checkpoint's barrier has then brought all that they read to every worker's copy. The
    coordinator asks what is `caught_up` at each barrier, and that checkpoint records it.
    """

    def __init__(self, plan: Plan, sources: Mapping[str, Splits], start: Manifest) -> None:
        self._sources = sources
        self._feeders = {
            table.name: [source.name for source in plan.sources_of(table)]
            for table in plan.of(TableStep)
        }
        self._reads = {
            table.name: {other.name for other in tables_read_for(table, plan)}
            for table in plan.of(TableStep)
        }
        self.checkpointed(start)

    def caught_up(self) -> list[str]:
        return [
            table
            for table in self._new
            if all(self._sources[name].has_caught_up() for name in self._feeders[table])
        ]

    def checkpointed(self, manifest: Manifest) -> None:
        self._new = [
            name
            for name, state in manifest.steps.items()
            if isinstance(state, KeyedState) and state.is_loading
        ]
        for name, source in self._sources.items():
            fed = [table for table in self._new if name in self._feeders[table]]
            # Two tables' sources would wait for each other, so one waits only for what it reads.
            source.waits_for = [t for t in self._new if all(t in self._reads[own] for own in fed)]
