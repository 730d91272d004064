"""IREE: a graph compiled ahead of time, for the CPU of the machine and for one shape."""

from __future__ import annotations

import functools
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from paceline.plugins import (
    Compiled,
    DeviceSettings,
    GraphInfo,
    Identity,
    Option,
    Refusal,
    Runtime,
    Session,
    Target,
)
from paceline.plugins.records import SIGNATURE
from paceline.support.paths import ENVS

MODULE = "model.vmfb"
ENTRY = "main"
# Its kernels may use only 32 kB of stack by default, and a BERT's embeddings need more.
KERNEL_STACK_BYTES = 2 << 20
FLAGS = {
    "iree-hal-target-device": "local",
    "iree-hal-local-target-device-backends": "llvm-cpu",
    "iree-llvmcpu-target-cpu": "host",
    "iree-llvmcpu-stack-allocation-limit": KERNEL_STACK_BYTES,
    # Left alone, it would compute a graph's doubles in single precision.
    "iree-input-demote-f64-to-f32": False,
}
POOL_START_S = 10
CHANGES_PRECISION = re.compile("demote|promote")


class Iree(Runtime):
    name = module = "iree"
    packages = ENVS / "iree.txt"
    builds = ["iree-(base-)?compiler", "iree-(base-)?runtime"]
    targets = {"cpu": Target(("fp32",), shapes="fixed", keeps="a module", has_run="x86-64 Linux")}
    options = {
        "optimization": Option("O2", "The compiler's level.", ("O0", "O1", "O2", "O3")),
        "flags": Option({}, "The compiler's flags, without their dashes. They are laid over ours."),
    }

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
        from iree import compiler

        options = device["options"]
        flags = {**FLAGS, "iree-opt-level": options["optimization"], **options["flags"]}
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            imported = Path(scratch, "model.mlirbc")
            signature = _import(graph, imported)
            try:
                compiler.compile_file(
                    str(imported),
                    output_file=str(folder / MODULE),
                    extra_args=[f"--{name}={_as_text(value)}" for name, value in flags.items()],
                )
            except compiler.CompilerToolError as error:
                print(error)
                cause = re.search(r"error: .*|Unknown command line argument \S+", str(error))
                raise Refusal(
                    f"IREE cannot compile it: {(cause or ['see the log'])[0][:400]}"
                ) from None
        (folder / SIGNATURE).write_text(json.dumps(signature))
        return Compiled(file=MODULE)

    def load(
        self, device: DeviceSettings, model: str, inputs: dict[str, Any], trace_folder: str | None
    ) -> Session:
        return IreeSession(model, device["threads"])

    def preload(self) -> None:
        from iree import runtime  # noqa: F401

    def option_problems(self, device: DeviceSettings) -> Iterable[tuple[str, str]]:
        for flag in device["options"]["flags"]:
            if flag.startswith("-"):
                yield "flags", f"write `{flag}` without its leading dashes"
            elif CHANGES_PRECISION.search(flag):
                yield "flags", f"`{flag}` would change the precision under the label fp32"


class IreeSession(Session):
    def __init__(self, model: str, threads: int) -> None:
        from iree import runtime

        self._iree, self._threads = runtime, threads
        self._signature = json.loads(Path(model).with_name(SIGNATURE).read_bytes())
        # The first driver works on the calling thread. The second has a pool, and the caller waits.
        self._driver = "local-sync" if threads == 1 else "local-task"
        runtime.flags.parse_flags(
            f"--task_topology_group_count={threads}",
            f"--task_worker_stack_size={2 * KERNEL_STACK_BYTES}",
        )
        self._config = runtime.Config(self._driver)
        compiled = runtime.VmModule.mmap(self._config.vm_instance, model)
        self._function = runtime.load_vm_module(compiled, self._config)[ENTRY]

    def put(self, array: Any) -> Any:
        return self._iree.asdevicearray(self._config.device, array)

    def run(self, feeds: dict[str, Any]) -> dict[str, Any]:
        names, outputs = self._signature["outputs"], self.prepare(feeds)()
        tensors = zip(names, outputs if len(names) > 1 else [outputs])
        arrays = {name: tensor.to_host().copy() for name, tensor in tensors}
        # IREE's integers have no sign, and come back as signed ones.
        return arrays | {
            n: arrays[n].view(f"u{arrays[n].itemsize}") for n in self._signature["unsigned"]
        }

    def prepare(self, feeds: dict[str, Any]) -> Callable[[], Any]:
        return functools.partial(self._function, *(feeds[n] for n in self._signature["inputs"]))

    def identity(self) -> Identity:
        from iree.runtime import version

        return Identity(
            runtime_version=version.VERSION,
            runtime_path=os.path.dirname(self._iree.__path__[0]),
            provider=self._driver,
            threads=1 if self._driver == "local-sync" else _pool_size(self._threads),
            precision="fp32",
            card=None,
        )


def _pool_size(expected: int) -> int:
    """Count its pool's threads. Each takes its name only once it has run, so wait for them."""
    deadline = time.monotonic() + POOL_START_S
    while True:
        names = (path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
        count = sum(name.startswith("iree-worker") for name in names)
        if count >= expected or time.monotonic() > deadline:
            return count
        time.sleep(0.01)


def _import(graph: GraphInfo, target: Path) -> dict[str, list[str]]:
    """Write the graph as MLIR, with fixed sizes. Return the names of its inputs and outputs."""
    import onnx
    from iree.compiler import ir
    from iree.compiler.extras import onnx_importer

    from paceline.support.arrays import load_arrays

    model, arrays = onnx.load(graph["path"]), load_arrays(str(graph["inputs"]))
    weights = {weight.name for weight in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    for value in inputs:
        if not value.type.HasField("tensor_type"):
            raise Refusal(f"IREE takes only tensors as inputs, and `{value.name}` is none")
        element, shape = value.type.tensor_type.elem_type, arrays[value.name].shape
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))
    model.graph.name = ENTRY
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    info = onnx_importer.ModelInfo(model)
    module = info.create_module(context=ir.Context()).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    with target.open("wb") as file:
        module.write_bytecode(file)
    types = {
        v.name: onnx.TensorProto.DataType.Name(v.type.tensor_type.elem_type)
        for v in model.graph.output
    }
    unsigned = [name for name, kind in types.items() if kind.startswith("UINT")]
    return {"inputs": [v.name for v in inputs], "outputs": list(types), "unsigned": unsigned}


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
