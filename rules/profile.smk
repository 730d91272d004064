rule profile:
    """Run a heat's sides again, with the profiler on."""
    input:
        sides=graph.made_by("verify"),
        heat=graph.heat_before,
        job=graph.job_file,
    output:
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
