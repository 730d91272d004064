rule download:
    """Fetch or copy a model's pinned files."""
    input:
        job=graph.job_file,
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
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"


rule prefetch:
    """Do all that needs the network."""
    input:
        models=graph.every("download"),
        environments=graph.every("environment"),
