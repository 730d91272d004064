"""A plain loop around a runtime's call. For each line it reads, it prints a median in ns."""

import itertools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

model, inputs, settings, scenario = sys.argv[1:]
is_decode = scenario == "decode"
device = json.loads(settings)
threads = device["threads"]
stored = np.load(inputs)
feeds = {str(name): stored[f"arr_{index}"] for index, name in enumerate(stored["names"])}


def timed(call: Callable[..., object], *arguments: object) -> Iterator[int]:
    while True:
        start = time.perf_counter_ns()
        call(*arguments)
        yield time.perf_counter_ns() - start


def decode(run: Callable[[dict], list]) -> Iterator[int]:
    """Yield the time of each decode step, counting only the runtime's own call."""
    if "decoder_input_ids" in feeds:
        yield from decode_after_encoder(run)
    tokens, mask = feeds.pop("next_tokens"), feeds["attention_mask"]
    pasts = [name for name in feeds if name.startswith("past")]
    prefilled = [np.array(output) for output in run(feeds)]
    for step in itertools.cycle(range(tokens.shape[1])):
        if step == 0:
            outputs = prefilled
        fed = dict(zip(pasts, outputs[1:], strict=True))
        fed["input_ids"], fed["logit_positions"] = tokens[:, [step]], np.zeros(1, np.int64)
        fed["attention_mask"] = np.pad(mask, ((0, 0), (0, step + 1)), constant_values=1)
        fed["position_ids"] = mask.sum(axis=1, keepdims=True) + step
        start = time.perf_counter_ns()
        outputs = run(fed)
        yield time.perf_counter_ns() - start


def decode_after_encoder(run: Callable[[dict], list]) -> Iterator[int]:
    tokens, pasts = feeds.pop("next_tokens"), [name for name in feeds if name.startswith("past")]
    while True:
        fed = dict(feeds)
        for step in range(tokens.shape[1]):
            fed["decoder_input_ids"] = tokens[:, [step]]
            start = time.perf_counter_ns()
            outputs = run(fed)
            yield time.perf_counter_ns() - start
            fed.update(zip(pasts, outputs[1:], strict=True))


def onnxruntime() -> Iterator[int]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [wanted.name for wanted in session.get_inputs()]
    if is_decode:
        return decode(lambda fed: session.run(None, {name: fed[name] for name in names}))
    return timed(session.run, None, feeds)


def openvino() -> Iterator[int]:
    sys.modules["openvino.tools.ovc"] = None  # It would send telemetry.
    import openvino as ov

    properties = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    with open(model, "rb") as blob:
        compiled = ov.Core().import_model(blob.read(), "CPU", properties)
    requests = itertools.cycle([compiled.create_infer_request() for _ in range(2)])
    if is_decode:
        return decode(lambda fed: next(requests).infer(fed, True, True).to_tuple())
    return timed(next(requests).infer, feeds, True, True)


def torch() -> Iterator[int]:
    import torch._inductor

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    is_eager = device["options"]["mode"] == "eager"
    module = (
        torch.export.load(model).module() if is_eager else torch._inductor.aoti_load_package(model)
    )
    return timed(module, *map(torch.from_numpy, feeds.values()))


def paddle() -> Iterator[int]:
    from paddle import inference

    config = inference.Config(model, os.path.splitext(model)[0] + ".pdiparams")
    config.set_cpu_math_library_num_threads(threads)
    config.enable_mkldnn()
    predictor = inference.create_predictor(config)
    for name, array in feeds.items():
        predictor.get_input_handle(f"x2paddle_{name}").copy_from_cpu(array)
    return timed(predictor.run)


def iree() -> Iterator[int]:
    from iree import runtime

    runtime.flags.parse_flags(
        f"--task_topology_group_count={threads}", "--task_worker_stack_size=4194304"
    )
    config = runtime.Config("local-sync" if threads == 1 else "local-task")
    module = runtime.load_vm_module(runtime.VmModule.mmap(config.vm_instance, model), config)
    return timed(module.main, *(runtime.asdevicearray(config.device, a) for a in feeds.values()))


runs = globals()[device["runtime"]]()
for seconds in sys.stdin:
    samples, deadline = [], time.monotonic() + float(seconds)
    while time.monotonic() < deadline:
        samples.append(next(runs))
    print("median", statistics.median(samples), flush=True)
