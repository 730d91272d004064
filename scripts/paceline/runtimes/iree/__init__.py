"""IREE: a graph compiled ahead of time for one shape, for this machine's CPU or for Vulkan."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from paceline.plugins import (
    Compiled,
    DeviceSettings,
    GraphInfo,
    Option,
    Refusal,
    Runtime,
    Session,
    Target,
)
from paceline.plugins.options import DEVICE_ID
from paceline.plugins.records import SIGNATURE
from paceline.plugins.runtime import ON_LAVAPIPE
from paceline.runtimes.iree.profiling import ENTRY
from paceline.runtimes.iree.sessions import KERNEL_STACK_BYTES, CpuSession, VulkanSession
from paceline.support.paths import ENVS

MODULE = "model.vmfb"
FLAGS: dict[str, dict[str, object]] = {
    "cpu": {
        "iree-hal-target-device": "local",
        "iree-hal-local-target-device-backends": "llvm-cpu",
        "iree-llvmcpu-target-cpu": "host",
        "iree-llvmcpu-stack-allocation-limit": KERNEL_STACK_BYTES,
    },
    "vulkan": {
        "iree-hal-target-device": "vulkan",
        # A LayerNorm that is fused so needs more shared memory than Vulkan promises.
        "iree-dispatch-creation-enable-aggressive-fusion": False,
    },
}
# Left alone, it would compute a graph's doubles in single precision.
EXACT = {"iree-input-demote-f64-to-f32": False}
CHANGES_PRECISION = re.compile("demote|promote")
SCRIPT = """
import subprocess
import tempfile

import onnx
from iree import compiler, runtime
from iree.runtime.version import VERSION

VERSION = f"IREE {{VERSION}}"


def load(path):
    model, arrays = onnx.load(path), np.load(Path(path).with_name("inputs.npz"))
    inputs = [value for value in model.graph.input if value.name in arrays]
    for value in inputs:
        element = value.type.tensor_type.elem_type
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, arrays[value.name].shape))
    model.graph.name = "main"
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{{folder}}/m.onnx")
        importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx", f"{{folder}}/m.onnx"]
        subprocess.run([*importer, "-o", f"{{folder}}/m.mlir"], check=True)
        compiled = compiler.compile_file(f"{{folder}}/m.mlir", extra_args={flags!r})
    driver = runtime.get_driver("vulkan")
    device = driver.create_device(driver.query_available_devices()[{index}])
    config = runtime.Config(device=device)
    module = runtime.VmModule.copy_buffer(config.vm_instance, compiled)
    main = runtime.load_vm_module(module, config)["main"]

    def fetch(tensor):
        source, done = tensor._buffer_view.get_buffer(), device.create_semaphore(0)
        usage = runtime.BufferUsage.TRANSFER_TARGET | runtime.BufferUsage.MAPPING_SCOPED
        kind = runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE
        copy = device.allocator.allocate_buffer(int(kind), int(usage), source.byte_length())
        device.queue_copy(source, copy, [], [(done, 1)])
        done.wait(1)
        return copy.map().asarray(tensor.shape, tensor.dtype).copy()

    def run(feeds):
        outputs = main(*(feeds[value.name] for value in inputs))
        outputs = outputs if len(model.graph.output) > 1 else [outputs]
        return {{value.name: fetch(tensor) for value, tensor in zip(model.graph.output, outputs)}}

    return run
"""


class Iree(Runtime):
    name = module = "iree"
    packages = ENVS / "iree.txt"
    builds = ["iree-(base-)?compiler", "iree-(base-)?runtime"]
    targets = {
        "cpu": Target(("fp32",), shapes="fixed", keeps="a module", has_run="x86-64 Linux"),
        "vulkan": Target(("fp32",), shapes="fixed", keeps="a module", has_run=ON_LAVAPIPE),
    }
    options = {
        "optimization": Option("O2", "The compiler's level.", ("O0", "O1", "O2", "O3")),
        "flags": Option({}, "The compiler's flags, without their dashes. They are laid over ours."),
        "device_id": DEVICE_ID,
    }

    def compile(self, device: DeviceSettings, graph: GraphInfo, folder: Path) -> Compiled:
        from iree import compiler

        if device["target"] == "vulkan":
            # An absent card is said at once, and not after minutes of compiling.
            self.find_card("vulkan")
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            imported = Path(scratch, "model.mlirbc")
            signature = _import(graph, imported)
            try:
                compiler.compile_file(
                    str(imported), output_file=str(folder / MODULE), extra_args=_flags(device)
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
        if device["target"] == "vulkan":
            return VulkanSession(model, device, inputs, trace_folder)
        return CpuSession(model, device["threads"])

    def preload(self) -> None:
        from iree import runtime  # noqa: F401

    def profiles(self, device: DeviceSettings) -> bool:
        return device["target"] == "vulkan"

    def option_problems(self, device: DeviceSettings) -> Iterable[tuple[str, str]]:
        for flag in device["options"]["flags"]:
            if flag.startswith("-"):
                yield "flags", f"write `{flag}` without its leading dashes"
            elif CHANGES_PRECISION.search(flag):
                yield "flags", f"`{flag}` would change the precision under the label fp32"

    def script(self, device: DeviceSettings) -> str:
        if device["target"] == "cpu":
            return ""
        return SCRIPT.format(flags=_flags(device), index=device["options"]["device_id"])


def _flags(device: DeviceSettings) -> list[str]:
    options = device["options"]
    level = {"iree-opt-level": options["optimization"]}
    flags = {**FLAGS[device["target"]], **EXACT, **level, **options["flags"]}
    return [f"--{name}={_as_text(value)}" for name, value in flags.items()]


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
