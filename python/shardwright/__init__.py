"""An auto-parallel graph compiler for recommender models."""

# It loads the Arrow libraries that the extension module links, wherever pip has put them.
import pyarrow as _pyarrow  # noqa: F401

from shardwright import embedding
from shardwright._arrays import Ragged
from shardwright._convert import Weights
from shardwright._core import version as __version__
from shardwright.compiler import Compiled, Page, Report, compile, fit, open_compiled
from shardwright.errors import (
    BackendError,
    BadInputError,
    DivergedError,
    Error,
    MissingBackendError,
    NoFitError,
    NotFoundError,
    OutOfOrderError,
    WriteFailedError,
)
from shardwright.importing import Imported, from_torchrec_plan, from_torchrec_tables, import_json
from shardwright.runs import (
    BestEvaluation,
    CheckResult,
    PredictResult,
    TrainResult,
    VerifyResult,
    calibrate,
    check,
    export,
    inspect_checkpoint,
    predict,
    stats,
    train,
    verify,
)
from shardwright.session import PendingLoss, Session

__all__ = [
    "BackendError",
    "BadInputError",
    "BestEvaluation",
    "CheckResult",
    "Compiled",
    "DivergedError",
    "Error",
    "Imported",
    "MissingBackendError",
    "NoFitError",
    "NotFoundError",
    "OutOfOrderError",
    "Page",
    "PendingLoss",
    "PredictResult",
    "Ragged",
    "Report",
    "Session",
    "TrainResult",
    "VerifyResult",
    "Weights",
    "WriteFailedError",
    "__version__",
    "calibrate",
    "check",
    "compile",
    "embedding",
    "export",
    "fit",
    "from_torchrec_plan",
    "from_torchrec_tables",
    "import_json",
    "inspect_checkpoint",
    "open_compiled",
    "predict",
    "stats",
    "train",
    "verify",
]
