rule inputs:
    """Make a shape's seeded inputs and, for a PyTorch model, its outputs."""
    input:
        graph.needs("inputs"),
    output:
        outcome="results/jobs/inputs/{job}.json",
    log:
        "results/logs/inputs/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("inputs"),
    params:
        call=graph.job("inputs"),
    script:
        "../scripts/job.py"


rule reference:
    """Run a ready graph on the baseline, with optimisation off."""
    input:
        graph.needs("reference"),
    output:
        outcome="results/jobs/reference/{job}.json",
    log:
        "results/logs/reference/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("reference"),
    params:
        call=graph.job("reference"),
    script:
        "../scripts/job.py"


rule verify:
    """Compare a cell's outputs with the reference."""
    input:
        graph.needs("verify"),
    output:
        outcome="results/jobs/verify/{job}.json",
    log:
        "results/logs/verify/{job}.log",
    group:
        graph.group("verify")
    conda:
        "../envs/host.yaml"
    threads: graph.threads("verify")
    resources:
        **graph.resources("verify"),
    params:
        call=graph.job("verify"),
    script:
        "../scripts/job.py"
