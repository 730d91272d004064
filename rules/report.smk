rule compare:
    """Derive every statistic from the raw samples, into tables."""
    input:
        outcomes=graph.outcomes_to_compare,
    output:
        result=files.RESULT,
        summary=files.SUMMARY,
        comparison=files.COMPARISON,
        operators=files.OPERATORS,
        changes=files.CHANGES,
    log:
        "results/logs/compare.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        mem_mb=2000,
    params:
        call=graph.step("compare"),
    script:
        "../scripts/job.py"


rule report:
    """Write the result for people."""
    input:
        result=files.RESULT,
    output:
        markdown=files.MARKDOWN,
        terminal=files.TERMINAL,
    log:
        "results/logs/report.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        mem_mb=2000,
    params:
        call=graph.step("report"),
    script:
        "../scripts/job.py"


rule check:
    """Fail if a cell is slower, inaccurate or failed."""
    input:
        outcomes=graph.outcomes,
        tables=rules.compare.output,
        reports=rules.report.output,
    log:
        "results/logs/check.log",
    localrule: True
    conda:
        "../envs/host.yaml"
    resources:
        mem_mb=2000,
    params:
        call=graph.step("check"),
    script:
        "../scripts/job.py"
