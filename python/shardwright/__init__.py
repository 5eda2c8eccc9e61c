"""An auto-parallel graph compiler for recommender models."""

# It loads the Arrow libraries that the extension module links, wherever pip has put them.
import pyarrow as _pyarrow  # noqa: F401

from shardwright import embedding
from shardwright._arrays import Ragged
from shardwright._convert import Weights
from shardwright._core import version as __version__
from shardwright.compiler import Compiled, FitReport, Page, ParameterInfo, Report, compile, fit, open_compiled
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
from shardwright.importing import (
    Imported,
    ImportedModule,
    from_torch,
    from_torchrec_plan,
    from_torchrec_tables,
    import_json,
    to_torch,
)
from shardwright.runs import (
    BestEvaluation,
    CheckResult,
    ExportResult,
    PredictResult,
    TrainResult,
    VerifyResult,
    calibrate,
    check,
    export,
    init,
    inspect_checkpoint,
    predict,
    runs_page,
    stats,
    train,
    verify,
)
from shardwright.serving import Server, Transforms, serve
from shardwright.session import PendingLoss, Session

__all__ = [
    "BackendError",
    "BadInputError",
    "BestEvaluation",
    "CheckResult",
    "Compiled",
    "DivergedError",
    "Error",
    "ExportResult",
    "FitReport",
    "Imported",
    "ImportedModule",
    "MissingBackendError",
    "NoFitError",
    "NotFoundError",
    "OutOfOrderError",
    "Page",
    "ParameterInfo",
    "PendingLoss",
    "PredictResult",
    "Ragged",
    "Report",
    "Server",
    "Session",
    "TrainResult",
    "Transforms",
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
    "from_torch",
    "from_torchrec_plan",
    "from_torchrec_tables",
    "import_json",
    "init",
    "inspect_checkpoint",
    "open_compiled",
    "predict",
    "runs_page",
    "serve",
    "stats",
    "to_torch",
    "train",
    "verify",
]
