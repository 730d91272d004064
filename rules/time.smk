rule time:
    """Run a heat, with nothing beside it."""
    input:
        unpack(graph.needs("time")),
    output:
        outcome="results/jobs/time/{job}.json",
    log:
        "results/logs/time/{job}.log",
    conda:
        "../envs/host.yaml"
    threads: graph.whole_machine("time")
    resources:
        mem_mb=graph.memory("time"),
    params:
        call=graph.job("time"),
    script:
        "../scripts/job.py"
