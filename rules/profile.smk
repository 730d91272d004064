rule profile:
    """Run the same contenders again, with the profiler on."""
    input:
        graph.needs("profile"),
    output:
        outcome="results/jobs/profile/{job}.json",
    log:
        "results/logs/profile/{job}.log",
    group:
        graph.group("profile")
    conda:
        "../envs/host.yaml"
    threads: graph.threads("profile")
    resources:
        **graph.resources("profile"),
    params:
        call=graph.job("profile"),
    script:
        "../scripts/job.py"
