"""The stored schema of an encoding. Its keys are part of the model format.

Each key is read from, and restored to, the attribute of the same name.
A key that format 1 lacks must have a default, under which the model behaves as it did then.
"""

from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, StrictBool, model_validator

from gpserve.preprocessing.encoding import Encoding
from gpserve.preprocessing.features import Feature
from gpserve.preprocessing.fidelity import Fidelity
from gpserve.preprocessing.sentinels import Sentinels


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class StoredSentinels(_Stored):
    codes: tuple[float, ...]
    lower_limit: float


class StoredFeature(_Stored):
    name: str
    type: Literal["number", "category", "date"]
    categories: tuple[str, ...] = ()
    date_format: str | None = None
    coded: bool = False
    # Since format 2:
    century_start: int | None = None
    sentinels: StoredSentinels | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.type == "category") != bool(self.categories):
            raise ValueError('a feature has categories if and only if its type is "category"')
        if self.century_start is not None and not 0 < self.century_start < 9900:
            raise ValueError("century_start must be a year from 1 to 9899")
        return self


class StoredFidelity(_Stored):
    name: str
    levels: tuple[float, ...]


class StoredEncoding(_Stored):
    features: tuple[StoredFeature, ...]
    targets: tuple[str, ...]
    flat: bool
    noise_column: str | None = None
    layout: tuple[str, ...] = ()
    # Since format 2:
    counter_layout: tuple[str, ...] = ()
    target_classes: tuple[tuple[StrictBool, StrictBool] | tuple[str, str] | None, ...] = ()
    target_sentinels: tuple[StoredSentinels | None, ...] = ()
    fidelity: StoredFidelity | None = None

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not 0 < len(self.features) == len({feature.name for feature in self.features}):
            raise ValueError("features must be one or more, with distinct names")
        if self.flat and len(self.targets) > 1:
            raise ValueError("flat requires a single target")
        if {len(self.target_classes), len(self.target_sentinels)} - {0, len(self.targets)}:
            raise ValueError("target_classes and target_sentinels need one entry for each target")
        if fidelity := self.fidelity:
            numbers = [feature.name for feature in self.features if feature.type == "number"]
            is_ascending = (
                fidelity.levels and tuple(sorted(set(fidelity.levels))) == fidelity.levels
            )
            if fidelity.name not in numbers or not is_ascending:
                raise ValueError("fidelity needs a numeric feature and ascending levels")
        return self


def to_stored_encoding(encoding: Encoding) -> StoredEncoding:
    return StoredEncoding.model_validate(encoding, from_attributes=True)


def from_stored_encoding(stored: StoredEncoding) -> Encoding:
    fields: dict[str, Any] = {
        "features": tuple(map(_from_stored_feature, stored.features)),
        "target_sentinels": tuple(map(_from_stored_sentinels, stored.target_sentinels)),
        "fidelity": Fidelity(**dict(stored.fidelity)) if stored.fidelity else None,
    }
    return Encoding(**dict(stored) | fields)


def _from_stored_feature(stored: StoredFeature) -> Feature:
    return replace(Feature(**dict(stored)), sentinels=_from_stored_sentinels(stored.sentinels))


def _from_stored_sentinels(stored: StoredSentinels | None) -> Sentinels | None:
    return Sentinels(**dict(stored)) if stored else None
