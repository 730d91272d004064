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


rule extend:
    """Give undecided heats the time that the others left of `total_budget_s`."""
    input:
        graph.needs("extend"),
    output:
        outcome="results/jobs/extend/{job}.json",
    log:
        "results/logs/extend/{job}.log",
    conda:
        "../envs/host.yaml"
    threads: graph.threads("extend")
    resources:
        **graph.resources("extend"),
    params:
        call=graph.job("extend"),
    script:
        "../scripts/job.py"
