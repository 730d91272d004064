rule reference:
    """Run a ready file, with any optimisation off, for the answers that are taken as right."""
    input:
        model=graph.made_by("export"),
        inputs=graph.made_by("inputs"),
        environment=graph.made_by("environment", "programs"),
        job=graph.job_file,
    output:
        expected="results/jobs/reference/{job}/expected.npz",
        outcome="results/jobs/reference/{job}.json",
    log:
        "results/logs/reference/{job}.log",
    conda:
        "../envs/host.yaml"
    threads: graph.threads("reference")
    resources:
        **graph.resources("reference"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --threads {threads} --logged"


rule verify:
    """Compare a cell's outputs with the reference and, if they are wrong, find the node."""
    input:
        artifact=graph.made_by("compile"),
        environments=graph.made_by("environment", "programs"),
        inputs=graph.made_by("inputs"),
        expected=graph.made_by("reference"),
        models=graph.made_by("export"),
        job=graph.job_file,
    output:
        answers=directory("results/jobs/verify/{job}/answers"),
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


rule quality:
    """Find a compiled decoder's loss on the texts."""
    input:
        artifact=graph.made_by("compile"),
        environment=graph.made_by("environment", "programs"),
        texts=graph.made_by("corpus"),
        job=graph.job_file,
    output:
        losses="results/jobs/quality/{job}/losses.npz",
        outcome="results/jobs/quality/{job}.json",
    log:
        "results/logs/quality/{job}.log",
    conda:
        "../envs/host.yaml"
    threads: graph.threads("quality")
    resources:
        **graph.resources("quality"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --threads {threads} --logged"


rule evaluate:
    """Answer the labelled records with a compiled model."""
    input:
        artifact=graph.made_by("compile", "export"),
        environment=graph.made_by("environment", "programs"),
        inputs=graph.made_by("inputs"),
        records=graph.made_by("records"),
        job=graph.job_file,
    output:
        vectors="results/jobs/evaluate/{job}/vectors.npy",
        outcome="results/jobs/evaluate/{job}.json",
    log:
        "results/logs/evaluate/{job}.log",
    conda:
        "../envs/host.yaml"
    threads: graph.threads("evaluate")
    resources:
        **graph.resources("evaluate"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --threads {threads} --logged"


rule weights:
    """Find the weights in which a branch differs from the baseline, and that no check reaches."""
    input:
        checkpoints=graph.made_by("download"),
        models=graph.made_by("export"),
        environments=graph.made_by("environment", "programs"),
        inputs=graph.made_by("inputs"),
        expected=graph.made_by("reference"),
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
