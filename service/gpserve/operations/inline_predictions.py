"""Small predictions, run on the event loop. Concurrent ones of one model are computed together.

Most of the time of a small prediction is the fixed cost of its NumPy calls, which a batch pays
once. There is no timer: a batch holds the requests of two consecutive iterations of the loop.
"""

import asyncio
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from weakref import WeakSet

from gpserve.model import queries
from gpserve.model.model import Model
from gpserve.model.queries.prediction import EncodedQuery
from gpserve.operations.definitions.prediction import PREDICT
from gpserve.operations.limits import Limits
from gpserve.operations.request import OperationRequest
from gpserve.operations.spec import Result, Shape
from gpserve.schemas.queries import PredictOptions
from gpserve.tables import Table

# The event loop runs what takes less than this: switching to a thread costs much of that time.
MAX_INLINE_SECONDS = 1e-3
# With more points than this, the fixed cost is a small part of a batch's time.
_MAX_BATCH_POINTS = 64


@dataclass(slots=True, eq=False)
class _Batch:
    model: Model
    options: PredictOptions
    members: dict[asyncio.Future[Result], EncodedQuery] = field(default_factory=dict)


class InlinePredictor:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._open_batches: dict[Hashable, _Batch] = {}
        # A model's first prediction fills its caches, so only later ones may run inline.
        self._warm_models: WeakSet[Model] = WeakSet()

    def submit_prediction(
        self, model: Model, X: Table, options: PredictOptions
    ) -> asyncio.Future[Result] | None:
        """The future result, or None if the prediction has to run in a thread."""
        # Requests with equal keys have equal costs. Noise may be given per point, so is not shared.
        option_values = vars(options).values() if options.noise is None else [object()]
        key = model, X.form, len(X), len(X.names), *option_values
        batch = self._open_batches.get(key)
        if batch is None and not (model in self._warm_models and self._is_cheap(model, X, options)):
            return None
        notes: list[str] = []
        values = model.encoding.encode_table(X, notes)
        if math.isnan(values.min()):  # An imputer may have to be fitted first.
            return None
        loop = asyncio.get_running_loop()
        if batch is None or (len(batch.members) + 1) * len(values) > _MAX_BATCH_POINTS:
            batch = self._open_batches[key] = _Batch(model, options)
            # The extra iteration admits the requests that arrive while these are being parsed.
            loop.call_soon(loop.call_soon, self._close_batch, key, batch)
        future = loop.create_future()
        batch.members[future] = values, notes
        return future

    def record_prediction(self, model: Model, X: Table, options: PredictOptions) -> None:
        """Call this after a prediction that ran in a thread."""
        if model not in self._warm_models and self._is_cheap(model, X, options):
            self._warm_models.add(model)

    def _is_cheap(self, model: Model, X: Table, options: PredictOptions) -> bool:
        """Whether the prediction is quick enough for the event loop, and within every limit."""
        request = OperationRequest(options, X, loaded_model=model)
        cost = PREDICT.estimate_cost(request, Shape.from_inputs(X, model))
        return (
            not cost.joint_points
            and cost.seconds <= MAX_INLINE_SECONDS
            and max(cost.result_cells, len(X) * len(X.names)) <= self._limits.max_unchecked_cells
        )

    def _close_batch(self, key: Hashable, batch: _Batch) -> None:
        self._open_batches.pop(key, None)
        _run_batch(batch, [future for future in batch.members if not future.cancelled()])


def _run_batch(batch: _Batch, futures: list[asyncio.Future[Result]]) -> None:
    if not futures:
        return
    try:
        results = queries.predict_batch(
            batch.model, [batch.members[future] for future in futures], batch.options
        )
    except Exception as error:
        if len(futures) == 1:
            futures[0].set_exception(error)
        else:  # Only the request that caused the error gets it.
            for future in futures:
                _run_batch(batch, [future])
    else:
        for future, result in zip(futures, results, strict=True):
            future.set_result(result)
