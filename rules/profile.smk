rule profile:
    """Run the same contenders again, with the profiler on."""
    input:
        unpack(graph.needs("profile")),
    output:
        outcome="results/jobs/profile/{job}.json",
    log:
        "results/logs/profile/{job}.log",
    conda:
        "../envs/host.yaml"
    threads: graph.whole_machine("profile")
    resources:
        mem_mb=graph.memory("profile"),
    params:
        call=graph.job("profile"),
    script:
        "../scripts/job.py"
