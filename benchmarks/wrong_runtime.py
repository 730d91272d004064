"""Make ONNX Runtime wrong at one node: WRONG_NODE is its name, an operator and an amount."""

import os
import tempfile
from pathlib import Path


def plant(model, name: str, operator: str, amount: float) -> bool:  # noqa: ANN001
    """Follow the node with another that spoils its output, and say whether the graph has it."""
    from onnx import TensorProto, helper

    for index, node in enumerate(model.graph.node):
        if node.name == name and not node.output[0].endswith(" unspoilt"):
            output, node.output[0] = node.output[0], f"{node.output[0]} unspoilt"
            model.graph.initializer.append(
                helper.make_tensor("by", TensorProto.FLOAT, [], [amount])
            )
            model.graph.node.insert(
                index + 1, helper.make_node(operator, [node.output[0], "by"], [output])
            )
            return True
    return False


def spoil_sessions() -> None:
    import onnx
    import onnxruntime as ort

    real, fault = ort.InferenceSession.__init__, os.environ["WRONG_NODE"].rsplit(",", 2)

    def spoilt(session: object, path: str, *arguments: object, **keywords: object) -> None:
        model = onnx.load(path, load_external_data=False) if isinstance(path, str) else None
        if not model or not plant(model, fault[0], fault[1], float(fault[2])):
            return real(session, path, *arguments, **keywords)
        with tempfile.NamedTemporaryFile(dir=Path(path).parent, prefix=".spoilt") as file:
            onnx.save(model, file.name)
            return real(session, file.name, *arguments, **keywords)

    ort.InferenceSession.__init__ = spoilt


if os.environ.get("WRONG_NODE"):
    spoil_sessions()
