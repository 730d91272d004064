rule heat:
    """Time the sides in turns, with nothing beside them."""
    input:
        answers=graph.made_by("verify"),
        artifacts=graph.made_by("compile"),
        environments=graph.made_by("environment", "programs"),
        inputs=graph.made_by("inputs"),
        expected=graph.made_by("reference"),
        models=graph.made_by("export"),
        as_saved=graph.made_by("download"),
        job=graph.job_file,
    output:
        samples="results/jobs/heat/{job}/samples.json",
        outcome="results/jobs/heat/{job}.json",
    log:
        "results/logs/heat/{job}.log",
    group:
        graph.group("heat")
    conda:
        "../envs/host.yaml"
    threads: graph.threads("heat")
    resources:
        **graph.resources("heat"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --threads {threads} --logged"


rule extend:
    """Give undecided heats the time that the others left of `total_budget_s`."""
    input:
        samples=graph.made_by("heat"),
        answers=graph.made_by("verify"),
        artifacts=graph.made_by("compile"),
        environments=graph.made_by("environment", "programs"),
        inputs=graph.made_by("inputs"),
        expected=graph.made_by("reference"),
        models=graph.made_by("export"),
        as_saved=graph.made_by("download"),
        job=graph.job_file,
    output:
        samples=directory("results/jobs/extend/{job}/samples"),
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


rule profile:
    """Run a heat's sides again, with the profiler on."""
    input:
        answers=graph.made_by("verify"),
        artifacts=graph.made_by("compile"),
        environments=graph.made_by("environment", "programs"),
        inputs=graph.made_by("inputs"),
        expected=graph.made_by("reference"),
        models=graph.made_by("export"),
        heat=graph.heat_before,
        job=graph.job_file,
    output:
        traces=directory("results/jobs/profile/{job}/traces"),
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
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --threads {threads} --logged"
