"""Running a handler in a worker. A model is sent there and back as a record and a factor."""

from collections.abc import Callable
from typing import NamedTuple

from gpserve.gp.progress import Progress
from gpserve.gp.solvers.promotion import set_promotion_budget
from gpserve.model.model import Model
from gpserve.model.record import Factor, Record
from gpserve.model.serialisation import from_record, to_factor, to_record
from gpserve.operations.request import OperationRequest


class SerialisedModel(NamedTuple):
    record: Record
    factor: Factor

    @classmethod
    def from_model(cls, model: Model) -> SerialisedModel:
        return cls(to_record(model), to_factor(model))


class WorkerTask[Options, Output]:
    """A handler with its request, in a form that can be pickled."""

    def __init__(
        self,
        handler: Callable[[OperationRequest[Options], Progress], Output],
        request: OperationRequest[Options],
    ) -> None:
        self._handler = handler
        self._request = request._replace(loaded_model=None)
        self._model = request.loaded_model and SerialisedModel.from_model(request.loaded_model)

    def run_handler(self, progress: Progress) -> Output:
        model = from_record(*self._model) if self._model else None
        return self._handler(self._request._replace(loaded_model=model), progress)

    def build_model(
        self: WorkerTask[Options, Model], promotion_bytes: int, progress: Progress
    ) -> SerialisedModel:
        with set_promotion_budget(promotion_bytes):
            return SerialisedModel.from_model(self.run_handler(progress))
