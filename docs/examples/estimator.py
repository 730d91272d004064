import pickle

import numpy as np

from paceline.plugins import Exported, ModelKind


class Estimator(ModelKind):
    name = "sklearn"
    suffixes = [".pkl"]
    packages = ["scikit-learn", "skl2onnx"]

    def export(self, request):
        from skl2onnx import to_onnx  # Only the methods can import the packages.

        estimator = pickle.loads(request.model.read_bytes())
        row = self.inputs(request.model, {"batch": 1}, seed=0)["X"]
        options = {"zipmap": False} if hasattr(estimator, "predict_proba") else None
        graph = to_onnx(estimator, row, options=options, target_opset=request.spec.opset)
        (request.folder / "model.onnx").write_bytes(graph.SerializeToString())
        return Exported("model.onnx")

    def inputs(self, model, shape, seed):
        size = shape["batch"], pickle.loads(model.read_bytes()).n_features_in_
        return {"X": np.random.default_rng(seed).standard_normal(size, np.float32)}

    def answers(self, model, inputs):
        estimator, rows = pickle.loads(model.read_bytes()), inputs["X"]
        if hasattr(estimator, "predict_proba"):
            shares = estimator.predict_proba(rows).astype(np.float32)
            return {"label": estimator.predict(rows), "probabilities": shares}
        return {"variable": estimator.predict(rows).astype(np.float32).reshape(len(rows), -1)}
