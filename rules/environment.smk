rule build:
    """Build a wheel from a git commit."""
    input:
        graph.needs("build"),
    output:
        outcome="results/jobs/build/{job}.json",
    log:
        "results/logs/build/{job}.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("build"),
    params:
        call=graph.job("build"),
    script:
        "../scripts/job.py"


rule environment:
    """Install a branch's packages for one runtime."""
    input:
        graph.needs("environment"),
    output:
        outcome="results/jobs/environment/{job}.json",
    log:
        "results/logs/environment/{job}.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("environment"),
    params:
        call=graph.job("environment"),
    script:
        "../scripts/job.py"
