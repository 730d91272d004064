"""Join the programs in a trace of ONNX Runtime's WebGPU provider to the nodes that launched them.

A program is named `node&operator&program`, and its times are on the card's clock, which starts at
the first one. So they are joined by their order, and then moved onto the host's clock.
"""

import re
from itertools import groupby

from paceline.measure.traces.attribution import BY_START
from paceline.measure.traces.events import Event


def joined(programs: list[Event], events: list[Event]) -> list[Event]:
    keys = set(map(_of_program, programs))

    def of_node(node: Event) -> tuple[str, str]:
        """A node with no name has one made up in its own event, and none in its programs'."""
        is_made_up = re.fullmatch(rf"{re.escape(node.operator)}_\d+", node.name)
        key = node.name, node.operator
        return ("", node.operator) if is_made_up and key not in keys else key

    nodes = (e for e in events if programs and e.kind == "operator" and of_node(e) in keys)
    runs = groupby(sorted(nodes, key=BY_START), of_node)
    leads = []
    for key, group in groupby(programs, _of_program):
        # A node that had an empty tensor launched nothing, and is passed over.
        launches, own = next((list(run) for k, run in runs if k == key), []), list(group)
        for index, program in enumerate(own if launches else []):
            node = launches[index * len(launches) // len(own)]
            program.correlation = node.correlation = id(node)
            leads.append(node.start - program.start)
    offset = max(leads, default=0.0)
    for program in programs:
        program.start += offset
        program.name = program.name.rpartition("&")[2]
    return programs


def _of_program(program: Event) -> tuple[str, str]:
    node, operator, _ = f"&&{program.name}".rsplit("&", 2)
    return node.removeprefix("&&"), operator
