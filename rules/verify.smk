rule inputs:
    """Make a shape's seeded inputs and, for a PyTorch model, its outputs."""
    input:
        model=graph.made_by("download"),
        library=graph.made_by("environment"),
        ready_graph=graph.made_by("export"),
        baseline_inputs=graph.made_by("inputs"),
        baseline_reference=graph.made_by("reference"),
        job=graph.job_file,
    output:
        outcome="results/jobs/inputs/{job}.json",
    log:
        "results/logs/inputs/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("inputs"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"


rule reference:
    """Run a ready graph with optimisation off, for the answers that are taken as right."""
    input:
        ready_graph=graph.made_by("export"),
        inputs=graph.made_by("inputs"),
        environment=graph.made_by("environment"),
        job=graph.job_file,
    output:
        outcome="results/jobs/reference/{job}.json",
    log:
        "results/logs/reference/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("reference"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"


rule verify:
    """Compare a cell's outputs with the reference and, if they are wrong, find the node."""
    input:
        compiled=graph.made_by("compile"),
        inputs=graph.made_by("inputs"),
        reference=graph.made_by("reference"),
        packages=graph.made_by("environment"),
        baseline_graph=graph.made_by("export"),
        job=graph.job_file,
    output:
        outcome="results/jobs/verify/{job}.json",
    log:
        "results/logs/verify/{job}.log",
    group:
        graph.group("verify")
    conda:
        "../envs/host.yaml"
    threads: graph.threads("verify")
    resources:
        **graph.resources("verify"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --threads {threads} --logged"


rule weights:
    """Find the weights in which a branch differs from the baseline, and that no check reaches."""
    input:
        inputs=graph.made_by("inputs"),
        references=graph.made_by("reference"),
        job=graph.job_file,
    output:
        outcome="results/jobs/weights/{job}.json",
    log:
        "results/logs/weights/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("weights"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"
