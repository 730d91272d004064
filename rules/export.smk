rule export:
    """Write one checked ONNX file for a model and a recipe."""
    input:
        unpack(graph.needs("export")),
    output:
        outcome="results/jobs/export/{job}.json",
    log:
        "results/logs/export/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        mem_mb=graph.memory("export"),
    params:
        call=graph.job("export"),
    script:
        "../scripts/job.py"
