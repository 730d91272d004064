rule export:
    """Write one checked ONNX file, or a torch program, for a model and a recipe."""
    input:
        graph.needs("export"),
    output:
        outcome="results/jobs/export/{job}.json",
    log:
        "results/logs/export/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("export"),
    params:
        call=graph.job("export"),
    script:
        "../scripts/job.py"
