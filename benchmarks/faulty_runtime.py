"""Faults planted in ONNX Runtime. A branch imports this as it starts, and `PLANT` chooses one."""

import os
import random
import threading
import time

import onnxruntime

KIND, _, AMOUNT = os.environ.get("PLANT", "").partition(":")
real_init, real_run = onnxruntime.InferenceSession.__init__, onnxruntime.InferenceSession.run
held, lock, chance = [], threading.Lock(), random.Random()
calls, last_shapes = 0, None


def spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def init(*arguments: object, **keywords: object) -> None:
    if KIND == "memory":
        held.append(b"x" * int(float(AMOUNT) * 2**20))
    start = time.perf_counter()
    real_init(*arguments, **keywords)
    if KIND == "load":
        spin((float(AMOUNT) - 1) * (time.perf_counter() - start))


def run(session: object, names: list[str], feeds: dict) -> object:
    global calls, last_shapes
    calls += 1
    shapes = [array.shape for array in feeds.values()]
    has_changed, last_shapes = shapes != last_shapes, shapes
    if KIND == "leak":
        held.append(b"x" * int(AMOUNT))
    if (KIND == "stall" and calls % 50 == 0) or (KIND == "hiccup" and chance.random() < 1 / 50):
        time.sleep(float(AMOUNT))
    if KIND == "reshape" and has_changed:
        spin(float(AMOUNT))
    if KIND == "lock":
        with lock:
            return real_run(session, names, feeds)
    return real_run(session, names, feeds)


onnxruntime.InferenceSession.__init__, onnxruntime.InferenceSession.run = init, run
