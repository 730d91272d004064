# With no shared disk, these take the place of the rules that prepare, verify and time.

from paceline.plan.stages import STAGES, Place
from paceline.store.archives import BROUGHT_BACK, keys_for

for stage in STAGES.values():
    keys = keys_for(stage.name, "{job}")

    rule:
        """Unpack what the job reads, install its environments, run it, and pack its product."""
        name:
            stage.name
        input:
            needs=graph.stored_needs,
        output:
            archive=keys.archive,
            outcome=keys.outcome,
        log:
            keys.log,
        group:
            graph.group(stage.name) if stage.is_on_device else None
        localrule: stage.place is Place.ORIGIN
        conda:
            "../envs/host.yaml"
        threads: graph.threads(stage.name)
        resources:
            **graph.resources(stage.name),
        params:
            paceline=graph.command,
            job=graph.stored_job,
        shell:
            "{params.paceline} job {params.job:q} --threads {threads} --logged"


rule prefetch:
    """Do all that must be done where the run was started."""
    input:
        outcomes=graph.stored_outcomes("download", "environment", "programs"),
    localrule: True


rule bring_back:
    """Fetch the outcomes, logs, samples and traces."""
    input:
        stored=graph.stored_results,
        job=graph.step_file("compare"),
    output:
        done=local(str(BROUGHT_BACK)),
    log:
        local("results/logs/bring_back.log"),
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        mem_mb=2000,
    params:
        paceline=graph.command,
        copies=graph.bucket.copies,
    shell:
        "{params.paceline} job {input.job} --copies {params.copies:q} --logged"
