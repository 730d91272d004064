# The config is described in docs/reference.md, and the graph in docs/architecture.md.

import sys

from snakemake.utils import min_version

min_version("9.27")

# A checkout's own package comes before an installed one.
sys.path.insert(0, f"{workflow.current_basedir}/scripts")

from paceline.store import outputs
from paceline.workflow.graph import Graph

graph = Graph(workflow, config)


wildcard_constraints:
    job=r"[\w.-]+",


if graph.bucket:

    include: "rules/object_store.smk"

else:

    include: "rules/prepare.smk"
    include: "rules/verify.smk"
    include: "rules/heat.smk"


include: "rules/report.smk"


rule all:
    default_target: True
    input:
        tables=local(rules.compare.output),
        reports=local(rules.report.output),


onstart:
    graph.hooks.start()


onsuccess:
    graph.hooks.finish()


onerror:
    graph.hooks.salvage()
