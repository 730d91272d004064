rule corpus:
    """Tokenise the texts, and find the PyTorch model's loss on them."""
    input:
        model=graph.made_by("download"),
        job=graph.job_file,
    output:
        outcome="results/jobs/corpus/{job}.json",
    log:
        "results/logs/corpus/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("corpus"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"


rule quality:
    """Find a compiled decoder's loss on the same texts."""
    input:
        compiled=graph.made_by("compile"),
        texts=graph.made_by("corpus"),
        job=graph.job_file,
    output:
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
