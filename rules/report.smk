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
        result=outputs.RESULT,
        objections=report(outputs.OBJECTIONS, caption="captions/objections.rst", category="Tables"),
        summary=report(outputs.SUMMARY, caption="captions/summary.rst", category="Tables"),
        comparison=report(outputs.COMPARISON, caption="captions/comparison.rst", category="Tables"),
        suite=report(outputs.SUITE, caption="captions/suite.rst", category="Tables"),
        metrics=report(outputs.METRICS, caption="captions/metrics.rst", category="Tables"),
        operators=report(outputs.OPERATORS, caption="captions/operators.rst", category="Tables"),
        changes=report(outputs.CHANGES, caption="captions/changes.rst", category="Tables"),
        quality=report(outputs.QUALITY, caption="captions/quality.rst", category="Tables"),
        evaluation=report(outputs.EVALUATION, caption="captions/evaluation.rst", category="Tables"),
        predictions=report(
            outputs.PREDICTIONS, caption="captions/predictions.rst", category="Tables"
        ),
        ranking=report(outputs.RANKING, caption="captions/ranking.rst", category="Tables"),
    log:
        "results/logs/compare.log",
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
        result=outputs.RESULT,
        samples=graph.every("heat", "extend"),
        traces=graph.every("profile"),
        job=graph.step_file("report"),
    output:
        html=report(outputs.HTML, caption="captions/html.rst", category="Reports"),
        markdown=report(outputs.MARKDOWN, caption="captions/markdown.rst", category="Reports"),
        terminal=outputs.TERMINAL,
    log:
        "results/logs/report.log",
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
        tables=rules.compare.output,
        reports=rules.report.output,
        job=graph.step_file("check"),
    log:
        "results/logs/check.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        mem_mb=2000,
    params:
        paceline=graph.command,
    shell:
        "{params.paceline} job {input.job} --logged"
