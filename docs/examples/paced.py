import time

from paceline.plugins import Option, Scenario, Workload


class Paced(Scenario):
    name = "paced"
    options = {"pause_ms": Option(5.0, "The idle time before each call.", least=0)}

    def start(self, session, inputs, options):
        workload = Workload(session, inputs)
        workload.ready = lambda: time.sleep(options["pause_ms"] / 1000)
        return workload
