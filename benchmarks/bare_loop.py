"""A plain loop around the runtime's call. For each line it reads, it prints a median in ns."""

import statistics
import sys
import time

import numpy as np
import onnxruntime as ort

model, inputs, threads = sys.argv[1:]
options = ort.SessionOptions()
options.intra_op_num_threads = int(threads)
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
stored = np.load(inputs)
feeds = {str(name): stored[f"arr_{index}"] for index, name in enumerate(stored["names"])}
for seconds in sys.stdin:
    samples, deadline = [], time.monotonic() + float(seconds)
    while time.monotonic() < deadline:
        start = time.perf_counter_ns()
        session.run(None, feeds)
        samples.append(time.perf_counter_ns() - start)
    print(statistics.median(samples), flush=True)
