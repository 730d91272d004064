rule build:
    """Build a wheel from a git commit."""
    input:
        job=graph.job_file,
    output:
        outcome="results/jobs/build/{job}.json",
    log:
        "results/logs/build/{job}.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("build"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"


rule environment:
    """Install a branch's packages for one runtime."""
    input:
        wheel=graph.made_by("build"),
        job=graph.job_file,
    output:
        outcome="results/jobs/environment/{job}.json",
    log:
        "results/logs/environment/{job}.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("environment"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"
