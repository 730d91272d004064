"""Faults planted in ONNX Runtime. A branch imports this as it starts, and `PLANT` chooses one."""

import os
import random
import threading
import time

import numpy as np
import onnxruntime

KIND, _, AMOUNT = os.environ.get("PLANT", "").partition(":")
real_init, real_run = onnxruntime.InferenceSession.__init__, onnxruntime.InferenceSession.run
held, lock, chance = [], threading.Lock(), random.Random()
calls, last_shapes, remembered = 0, None, {}


def spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def init(*arguments: object, **keywords: object) -> None:
    if KIND == "memory":
        held.append(b"x" * int(float(AMOUNT) * 2**20))
    if KIND == "sleep-in-load":
        time.sleep(float(AMOUNT))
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
    if KIND == "cache":
        if (key := b"".join(array.tobytes() for array in feeds.values())) not in remembered:
            spin(float(AMOUNT))
            remembered[key] = real_run(session, names, feeds)
        return remembered[key]
    if KIND == "spin":
        spin(float(AMOUNT))
    if KIND == "sleep-in-first-call" and calls == 1:
        time.sleep(float(AMOUNT))
    if KIND == "stall-at" and calls == int(AMOUNT):
        time.sleep(2)
    if KIND == "raise-from" and calls > int(AMOUNT):
        raise RuntimeError("it has run out of handles")
    for _ in range(2 if KIND == "slow-from" and calls > int(AMOUNT) else 0):
        real_run(session, names, feeds)
    return spoilt(real_run(session, names, feeds), feeds)


def spoilt(outputs: list, feeds: dict) -> list:
    first, *others = outputs
    if KIND == "overwrite" and calls > int(AMOUNT):
        next(iter(feeds.values()))[...] = 0
    if KIND == "remember":
        return remembered.setdefault(tuple(map(id, feeds.values())), outputs)
    if KIND == "wrong-from" and calls > int(AMOUNT):
        first = -first
    if KIND == "wrong-every" and calls % int(AMOUNT) == 0:
        first = -first
    if KIND == "flip":
        # These are among the larger half, where a wrong sign is a gross error.
        larger = np.flatnonzero(np.abs(first) > np.sqrt(np.mean(first**2)))
        first.flat[np.random.default_rng(int(AMOUNT)).choice(larger, 3)] *= -1
    if KIND == "other-tokens":
        first = np.roll(first, int(AMOUNT), axis=-1)
    if KIND == "noisy-logits":
        first = first + np.random.default_rng(calls).normal(0, float(AMOUNT), first.shape)
    return [first.astype(outputs[0].dtype, copy=False), *others]


onnxruntime.InferenceSession.__init__, onnxruntime.InferenceSession.run = init, run
