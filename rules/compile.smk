rule compile:
    """Optimise a graph with the branch's own runtime."""
    input:
        unpack(graph.needs("compile")),
    output:
        outcome="results/jobs/compile/{job}.json",
    log:
        "results/logs/compile/{job}.log",
    conda:
        "../envs/host.yaml"
    threads: graph.threads("compile")
    resources:
        mem_mb=graph.memory("compile"),
    params:
        call=graph.job("compile"),
    script:
        "../scripts/job.py"
