"""Paginated lists of models and of versions. A damaged version is listed with its error."""

from collections.abc import Iterator
from itertools import islice

from gpserve.errors import Damaged
from gpserve.schemas.catalog import Entry, ListOptions, ModelList, VersionList, VersionOptions
from gpserve.store.manifest import Manifest
from gpserve.store.versions import StaleVersionError, VersionStore


def iterate_latest_versions(store: VersionStore, after: str = "") -> Iterator[tuple[str, int]]:
    """The name and newest version of each model, sorted by name."""
    for name in store.list_names():
        if name > after and (versions := store.read_recent_index(name).live_versions):
            yield name, versions[-1]


def list_version_numbers(store: VersionStore, name: str) -> list[int]:
    if versions := store.read_index(name).live_versions:
        return versions
    raise store.build_not_found_error(name)


def list_models(store: VersionStore, options: ListOptions) -> ModelList:
    latest = list(islice(iterate_latest_versions(store, options.after or ""), options.limit + 1))
    page = latest[: options.limit]
    cursor = page[-1][0] if len(latest) > len(page) else None
    return ModelList(models=list(read_entries(store, page)), next=cursor)


def list_versions(store: VersionStore, name: str, options: VersionOptions) -> VersionList:
    versions = list_version_numbers(store, name)
    page = [version for version in versions if version > options.after][: options.limit]
    return VersionList(
        name=name,
        version=versions[-1],
        versions=list(read_entries(store, [(name, version) for version in page])),
        next=page[-1] if page and page[-1] < versions[-1] else None,
    )


def read_entries(store: VersionStore, page: list[tuple[str, int]]) -> Iterator[Entry]:
    """Skips versions that were deleted after `page` was listed."""
    for name, version in page:
        try:
            manifest = store.read_manifest(name, version)
        except StaleVersionError:
            continue
        except Damaged as error:
            yield Entry(name=name, version=version, error=str(error))
        else:
            description = manifest.document["description"]
            yield Entry(
                name=name,
                version=version,
                created=manifest.created,
                rows=description["rows"],
                features=description["features"],
                targets=[target["name"] for target in description["targets"]],
                metadata=get_metadata(manifest),
            )


def get_metadata(manifest: Manifest) -> dict[str, str]:
    """It is stored with the training options, which appends and exports keep."""
    return manifest.document["options"].get("metadata") or {}
