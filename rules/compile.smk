rule compile:
    """Optimise a model for a device, with the branch's own runtime."""
    input:
        model=graph.made_by("export"),
        environment=graph.made_by("environment"),
        shapes=graph.made_by("inputs"),
        job=graph.job_file,
    output:
        outcome="results/jobs/compile/{job}.json",
    log:
        "results/logs/compile/{job}.log",
    group:
        graph.group("compile")
    conda:
        "../envs/host.yaml"
    threads: graph.threads("compile")
    resources:
        **graph.resources("compile"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --threads {threads} --logged"
