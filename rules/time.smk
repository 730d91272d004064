rule time:
    """Run a heat, with nothing beside it."""
    input:
        graph.needs("time"),
    output:
        outcome="results/jobs/time/{job}.json",
    log:
        "results/logs/time/{job}.log",
    group:
        graph.group("time")
    conda:
        "../envs/host.yaml"
    threads: graph.threads("time")
    resources:
        **graph.resources("time"),
    params:
        call=graph.job("time"),
    script:
        "../scripts/job.py"
