rule download:
    """Fetch or copy a model's pinned files."""
    input:
        job=graph.job_file,
    output:
        checkpoint=directory("results/jobs/download/{job}/checkpoint"),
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


rule build:
    """Build a wheel, or a server's programs, from a git commit."""
    input:
        job=graph.job_file,
    output:
        wheel=directory("results/jobs/build/{job}/dist"),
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
        venv=directory("results/jobs/environment/{job}/venv"),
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


rule programs:
    """Install a server's executables, from conda-forge or from a build."""
    input:
        built=graph.made_by("build"),
        job=graph.job_file,
    output:
        prefix=directory("results/jobs/programs/{job}/prefix"),
        outcome="results/jobs/programs/{job}.json",
    log:
        "results/logs/programs/{job}.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("programs"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"


rule prefetch:
    """Do all that needs the network."""
    input:
        checkpoints=graph.every("download"),
        environments=graph.every("environment", "programs"),


rule export:
    """Write one checked ONNX file for a model and a recipe."""
    input:
        checkpoint=graph.made_by("download"),
        exporter=graph.made_by("environment", "programs"),
        baseline_inputs=graph.made_by("inputs"),
        baseline_expected=graph.made_by("reference"),
        job=graph.job_file,
    output:
        model="results/jobs/export/{job}/model.onnx",
        outcome="results/jobs/export/{job}.json",
    log:
        "results/logs/export/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("export"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"


# A runtime may take another format, such as a torch program.
use rule export as export_other with:
    output:
        model=directory("results/jobs/export_other/{job}/model"),
        outcome="results/jobs/export_other/{job}.json",


rule inputs:
    """Make a shape's seeded inputs and, unless the model is a ready graph, its answers."""
    input:
        checkpoint=graph.made_by("download"),
        packages=graph.made_by("environment", "programs"),
        model=graph.made_by("export"),
        baseline_inputs=graph.made_by("inputs"),
        baseline_expected=graph.made_by("reference"),
        job=graph.job_file,
    output:
        inputs="results/jobs/inputs/{job}/inputs.npz",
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


rule corpus:
    """Tokenise the texts, and find the reference's loss on them."""
    input:
        checkpoint=graph.made_by("download"),
        model=graph.made_by("export"),
        engine=graph.made_by("environment", "programs"),
        job=graph.job_file,
    output:
        texts="results/jobs/corpus/{job}/texts.npz",
        outcome="results/jobs/corpus/{job}.json",
    log:
        "results/logs/corpus/{job}.log",
    conda:
        "../envs/host.yaml"
    threads: graph.threads("corpus")
    resources:
        **graph.resources("corpus"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --threads {threads} --logged"


rule records:
    """Tokenise a labelled file, and find a checkpoint's own answers to it."""
    input:
        checkpoint=graph.made_by("download"),
        job=graph.job_file,
    output:
        records="results/jobs/records/{job}/records.json",
        outcome="results/jobs/records/{job}.json",
    log:
        "results/logs/records/{job}.log",
    conda:
        "../envs/host.yaml"
    resources:
        **graph.resources("records"),
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"


rule compile:
    """Optimise a model for a device, with the branch's own runtime."""
    input:
        model=graph.made_by("export"),
        as_saved=graph.made_by("download"),
        environment=graph.made_by("environment", "programs"),
        shapes=graph.made_by("inputs"),
        job=graph.job_file,
    output:
        artifact=directory("results/jobs/compile/{job}/artifact"),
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
