"""The devices that can train, worked out again only when the fleet changes."""

from collections.abc import Iterable

from coordinator.roster import Roster


class Trainers:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._as_of: tuple[int, set[str]] | None = None
        self._records: dict[str, int] = {}

    def without(self, left_out: Iterable[str]) -> dict[str, int]:
        """Training records by device. The same table is returned for as long as it holds."""
        roster = self._roster
        excluded = roster.revoked.union(left_out)
        if self._as_of != (roster.edition, excluded):
            self._as_of = roster.edition, excluded
            self._records = {
                device: count for device, count in roster.records.items() if count and device not in excluded
            }
        return self._records
