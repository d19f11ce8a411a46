"""Stored scores of the peers. Scores do not depend on the machine's load; times are not stored."""

import json
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from benchmarks.data import Array
from benchmarks.peers.environments import get_version

CACHE_FILE = Path(__file__).with_name("scores.json")


def load_or_compute(
    key: str, packages: Iterable[str], inputs: Iterable[Array], compute: Callable[[], Any]
) -> Any:
    """Return the value stored under `key`, unless `packages`' versions or `inputs` have changed."""
    checksum = 0
    for array in inputs:
        # Single precision hides the last-digit differences between platforms' math libraries.
        checksum = zlib.crc32(array.astype("<f4").tobytes(), checksum)
    validator = {
        "versions": ", ".join(f"{package} {get_version(package)}" for package in packages),
        "checksum": f"{checksum:08x}",
    }
    entries = json.loads(CACHE_FILE.read_text()) if CACHE_FILE.exists() else {}
    if not validator.items() <= entries.get(key, {}).items():
        entries[key] = validator | {"value": compute()}
        lines = (f"{json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries))
        CACHE_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return entries[key]["value"]
