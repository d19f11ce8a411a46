"""The operations that create a version of a model."""

from gpserve.errors import GPServeError, InvalidInput
from gpserve.gp.progress import Progress
from gpserve.model import observations, removal, training
from gpserve.model.model import Model
from gpserve.model.record import Record
from gpserve.model.serialisation import from_record
from gpserve.operations import training_cost
from gpserve.operations.limits import Limits
from gpserve.operations.request import OperationRequest
from gpserve.operations.spec import MODEL_PATH, Resources, WriteSpec
from gpserve.schemas.catalog import ImportOptions
from gpserve.schemas.summary import Summary
from gpserve.schemas.training import (
    ObservationOptions,
    ObservationRequest,
    TrainOptions,
    TrainRequest,
)
from gpserve.store.packing import DecodeError, unpack_record


def train_model(request: OperationRequest[TrainOptions], progress: Progress) -> Model:
    return training.train(request.table, request.y, request.options, progress)


TRAIN = WriteSpec[TrainOptions](
    name="train",
    path="/v1/models",
    summary="Train a model, or a new version of one",
    request_schema=TrainRequest,
    response_schema=Summary,
    handler=train_model,
    estimate_cost=training_cost.estimate_training,
)


def add_observations(request: OperationRequest[ObservationOptions], progress: Progress) -> Model:
    return observations.add_observations(
        request.model, request.X, request.y, request.options, progress
    )


def _try_append(request: OperationRequest[ObservationOptions]) -> Model | None:
    return observations.try_append(request.model, request.X, request.y, request.options)


def _read_removed_rows(request: OperationRequest[ObservationOptions]) -> bytes:
    observations.check_request(request.X, request.y, request.options)
    return removal.read_removed_rows(request.model, request.options.remove)


ADD_OBSERVATIONS = WriteSpec[ObservationOptions](
    name="observations",
    path=f"{MODEL_PATH}/observations",
    summary="Add or remove rows, as a new version",
    request_schema=ObservationRequest,
    response_schema=Summary,
    handler=add_observations,
    try_in_process=_try_append,
    read_addressed_rows=_read_removed_rows,
    estimate_cost=training_cost.estimate_append,
)


def import_model(request: OperationRequest[ImportOptions], progress: Progress) -> Model:
    """Rebuilds the model, so that what is stored is derived from it and is never the upload."""
    progress("rebuilding", 0.0)
    try:
        return from_record(_unpack_upload(request.file), None)
    except GPServeError, MemoryError:
        raise
    except Exception as error:
        raise InvalidInput(
            "The file's record does not describe a model. Send a file that `export` returned."
        ) from error


def _estimate_import(request: OperationRequest[ImportOptions], limits: Limits) -> Resources:
    return training_cost.estimate_import(_unpack_upload(request.file), limits)


def _unpack_upload(file: bytes) -> Record:
    try:
        return unpack_record(file)
    except DecodeError as error:
        raise InvalidInput(f"The file {error}. Send one that `export` returned.") from None


IMPORT = WriteSpec[ImportOptions](
    name="import",
    path="/v1/models/import",
    summary="Import an exported model",
    request_schema=ImportOptions,
    response_schema=Summary,
    accepts_file=True,
    handler=import_model,
    estimate_cost=_estimate_import,
)
