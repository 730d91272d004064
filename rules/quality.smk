rule corpus:
    """Tokenise the texts, and find the PyTorch model's loss on them."""
    input:
        graph.needs("corpus"),
    output:
        outcome="results/jobs/corpus/{job}.json",
    log:
        "results/logs/corpus/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("corpus"),
    params:
        call=graph.job("corpus"),
    script:
        "../scripts/job.py"


rule quality:
    """Find a compiled decoder's loss on the same texts."""
    input:
        graph.needs("quality"),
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
        call=graph.job("quality"),
    script:
        "../scripts/job.py"
