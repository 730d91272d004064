rule download:
    """Fetch or copy a model's pinned files."""
    input:
        graph.needs("download"),
    output:
        outcome="results/jobs/download/{job}.json",
    log:
        "results/logs/download/{job}.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("download"),
    params:
        call=graph.job("download"),
    script:
        "../scripts/job.py"


rule prefetch:
    """Do all that needs the network."""
    input:
        graph.fetched,
