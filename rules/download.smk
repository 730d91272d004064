rule download:
    """Fetch or copy a model's pinned files."""
    input:
        unpack(graph.needs("download")),
    output:
        outcome="results/jobs/download/{job}.json",
    log:
        "results/logs/download/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        mem_mb=graph.memory("download"),
    params:
        call=graph.job("download"),
    script:
        "../scripts/job.py"
