# These run where the run was started, and their files stay there even if there is an object store.


rule compare:
    """Derive every statistic from the raw samples, into tables."""
    input:
        samples=graph.every("heat", "extend"),
        traces=graph.every("profile"),
        answers=graph.every("verify", "reference", "inputs", "weights"),
        losses=graph.every("quality", "corpus"),
        scores=graph.every("evaluate", "records"),
        recipes=graph.every("download", "environment", "export", "compile"),
        job=graph.step_file("compare"),
    output:
        result=local(outputs.RESULT),
        objections=report(
            local(outputs.OBJECTIONS), caption="captions/objections.rst", category="Tables"
        ),
        summary=report(local(outputs.SUMMARY), caption="captions/summary.rst", category="Tables"),
        comparison=report(
            local(outputs.COMPARISON), caption="captions/comparison.rst", category="Tables"
        ),
        suite=report(local(outputs.SUITE), caption="captions/suite.rst", category="Tables"),
        metrics=report(local(outputs.METRICS), caption="captions/metrics.rst", category="Tables"),
        operators=report(
            local(outputs.OPERATORS), caption="captions/operators.rst", category="Tables"
        ),
        changes=report(local(outputs.CHANGES), caption="captions/changes.rst", category="Tables"),
        quality=report(local(outputs.QUALITY), caption="captions/quality.rst", category="Tables"),
        evaluation=report(
            local(outputs.EVALUATION), caption="captions/evaluation.rst", category="Tables"
        ),
        predictions=report(
            local(outputs.PREDICTIONS), caption="captions/predictions.rst", category="Tables"
        ),
        ranking=report(local(outputs.RANKING), caption="captions/ranking.rst", category="Tables"),
    log:
        local("results/logs/compare.log"),
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        mem_mb=2000,
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"


rule report:
    """Write the result for people."""
    input:
        result=local(outputs.RESULT),
        samples=graph.every("heat", "extend"),
        traces=graph.every("profile"),
        job=graph.step_file("report"),
    output:
        html=report(local(outputs.HTML), caption="captions/html.rst", category="Reports"),
        markdown=report(
            local(outputs.MARKDOWN), caption="captions/markdown.rst", category="Reports"
        ),
        terminal=local(outputs.TERMINAL),
    log:
        local("results/logs/report.log"),
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        mem_mb=2000,
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"


rule check:
    """Fail if there is an objection to the merge."""
    input:
        tables=local(rules.compare.output),
        reports=local(rules.report.output),
        job=graph.step_file("check"),
    log:
        local("results/logs/check.log"),
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        mem_mb=2000,
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"
