rule compare:
    """Derive every statistic from the raw samples, into tables."""
    input:
        heats=graph.every("time", "extend"),
        profiles=graph.every("profile"),
        losses=graph.every("quality"),
        baselines=graph.baselines_own,
        job=graph.step_file("compare"),
    output:
        result=files.RESULT,
        objections=report(files.OBJECTIONS, caption="captions/objections.rst", category="Tables"),
        summary=report(files.SUMMARY, caption="captions/summary.rst", category="Tables"),
        comparison=report(files.COMPARISON, caption="captions/comparison.rst", category="Tables"),
        metrics=report(files.METRICS, caption="captions/metrics.rst", category="Tables"),
        operators=report(files.OPERATORS, caption="captions/operators.rst", category="Tables"),
        changes=report(files.CHANGES, caption="captions/changes.rst", category="Tables"),
        quality=report(files.QUALITY, caption="captions/quality.rst", category="Tables"),
        ranking=report(files.RANKING, caption="captions/ranking.rst", category="Tables"),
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
        result=files.RESULT,
        job=graph.step_file("report"),
    output:
        html=report(files.HTML, caption="captions/html.rst", category="Reports"),
        markdown=report(files.MARKDOWN, caption="captions/markdown.rst", category="Reports"),
        terminal=files.TERMINAL,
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
