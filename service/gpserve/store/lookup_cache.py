"""A bounded dictionary for the results of store lookups."""

MAX_ENTRIES = 10_000


class LookupCache[K, V](dict[K, V]):
    """Clears itself when it is full, so that a hit costs one dictionary lookup and no lock."""

    def __setitem__(self, key: K, value: V) -> None:
        if len(self) >= MAX_ENTRIES:
            self.clear()
        super().__setitem__(key, value)
