"""ONNX Runtime with nothing of Paceline's. It runs as a script, in a branch's environment.

It reads pickled requests, each a graph's path and a list of feeds, and pickles the outputs back.
"""

import pickle
import sys

import onnxruntime

if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    while sys.stdin.buffer.peek(1):
        path, feeds = pickle.load(sys.stdin.buffer)
        try:
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            names = [output.name for output in session.get_outputs()]
            reply = [dict(zip(names, session.run(names, one), strict=True)) for one in feeds]
        except Exception:
            reply = None
        pickle.dump(reply, sys.stdout.buffer)
        sys.stdout.buffer.flush()
