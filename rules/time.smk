rule time:
    """Run a heat, with nothing beside it."""
    input:
        sides=graph.made_by("verify"),
        job=graph.job_file,
    output:
        outcome="results/jobs/time/{job}.json",
    log:
        "results/logs/time/{job}.log",
    group:
        graph.group("time")
    conda:
        "../envs/host.yaml"
    threads: graph.threads("time")
    resources:
        **graph.resources("time"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --threads {threads} --logged"


rule extend:
    """Give undecided heats the time that the others left of `total_budget_s`."""
    input:
        heats=graph.made_by("time"),
        job=graph.job_file,
    output:
        outcome="results/jobs/extend/{job}.json",
    log:
        "results/logs/extend/{job}.log",
    conda:
        "../envs/host.yaml"
    threads: graph.threads("extend")
    resources:
        **graph.resources("extend"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --threads {threads} --logged"
