rule export:
    """Write one checked ONNX file, or a torch program, for a model and a recipe."""
    input:
        model=graph.made_by("download"),
        exporter=graph.made_by("environment"),
        baseline_inputs=graph.made_by("inputs"),
        baseline_reference=graph.made_by("reference"),
        job=graph.job_file,
    output:
        outcome="results/jobs/export/{job}.json",
    log:
        "results/logs/export/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("export"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"
