# https://github.com/microsoft/onnxruntime/issues/22271
# bad: onnxruntime==1.19.2 onnx==1.16.2 numpy==1.26.4
# good: onnxruntime==1.32.0 onnx
# python: 3.11
# culprit: CopyDataToTensor in onnxruntime_pybind_mlvalue.cc: the result of PyArray_GETITEM is never
#   released
import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper

a, b = (helper.make_tensor_value_info(n, TensorProto.STRING, [None]) for n in "ab")
graph = helper.make_graph([helper.make_node("Identity", ["a"], ["b"])], "echo", [a], [b])
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession(model.SerializeToString(), options)


def step(i):
    session.run(None, {"a": np.array([f"request number {i}"], dtype=object)})
