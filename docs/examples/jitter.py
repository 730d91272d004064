import numpy as np

from paceline.plugins import Metric


class Jitter(Metric):
    name, unit = "jitter", "ms"

    def value(self, samples):
        return float(np.std(samples.latencies_ms))
