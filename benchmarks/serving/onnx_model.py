"""An ONNX file as a model of MLServer, with no more work for a request than it needs."""

import numpy as np
import onnxruntime
from mlserver import MLModel
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput

DTYPES = {"FP32": np.float32, "INT32": np.int32}


class OnnxModel(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.settings.parameters.extra["threads"]
        # Its idle threads would spin on the cores that Python needs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(self.settings.parameters.uri, options, ["CPUExecutionProvider"])
        self.names = [output.name for output in self.session.get_outputs()]
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        inputs = {x.name: np.array(x.data.root, DTYPES[x.datatype]).reshape(x.shape) for x in payload.inputs}
        outputs = [
            ResponseOutput(name=name, datatype="FP32", shape=list(y.shape), data=y.ravel().tolist())
            for name, y in zip(self.names, self.session.run(self.names, inputs), strict=True)
        ]
        return InferenceResponse(model_name=self.name, outputs=outputs)
