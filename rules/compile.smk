rule compile:
    """Optimise a model for a device, with the branch's own runtime."""
    input:
        graph.needs("compile"),
    output:
        outcome="results/jobs/compile/{job}.json",
    log:
        "results/logs/compile/{job}.log",
    group:
        graph.group("compile")
    conda:
        "../envs/host.yaml"
    threads: graph.threads("compile")
    resources:
        **graph.resources("compile"),
    params:
        call=graph.job("compile"),
    script:
        "../scripts/job.py"
