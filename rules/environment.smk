rule build:
    """Build a wheel from a git commit."""
    input:
        unpack(graph.needs("build")),
    output:
        outcome="results/jobs/build/{job}.json",
    log:
        "results/logs/build/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        mem_mb=graph.memory("build"),
    params:
        call=graph.job("build"),
    script:
        "../scripts/job.py"


rule environment:
    """Install a branch's packages for one runtime."""
    input:
        unpack(graph.needs("environment")),
    output:
        outcome="results/jobs/environment/{job}.json",
    log:
        "results/logs/environment/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        mem_mb=graph.memory("environment"),
    params:
        call=graph.job("environment"),
    script:
        "../scripts/job.py"
