"""A Paceline runtime for ONNX's reference evaluator, which computes each operator with NumPy."""

from pathlib import Path
from typing import Any

from paceline.plugins import Compiled, DeviceSettings, GraphInfo, Identity, Runtime, Session, Target


class Reference(Runtime):
    name = "reference"
    module = "onnx"
    packages = ["onnx>=1.20", "threadpoolctl"]
    targets = {"cpu": Target(precisions=("fp32",))}

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
        import onnx  # The runtime is imported only here and in `load`, which run in a worker.

        onnx.save(onnx.load(graph["path"]), folder / "model.onnx")
        return Compiled(file="model.onnx")

    def load(
        self, device: DeviceSettings, model: str, inputs: dict[str, Any], trace_folder: str | None
    ) -> Session:
        return ReferenceSession(model, device["threads"])


class ReferenceSession(Session):
    def __init__(self, model: str, threads: int) -> None:
        from onnx.reference import ReferenceEvaluator
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads)
        self.evaluator = ReferenceEvaluator(model)

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        outputs = self.evaluator.run(None, feeds)
        return dict(zip(self.evaluator.output_names, outputs, strict=True))

    def identity(self) -> Identity:
        import onnx
        from threadpoolctl import threadpool_info

        return Identity(
            runtime_version=onnx.__version__,
            runtime_path=str(Path(onnx.__file__).parent),
            provider="numpy",
            # It is read back from the library, so that a setting that was ignored fails the cell.
            threads=max(pool["num_threads"] for pool in threadpool_info()),
            precision="fp32",
            card=None,
        )
