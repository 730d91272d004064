# Snakemake reads this for every run of the workflow. Flags on the command line win.
cores: all
keep-going: true
# Products appear whole or not at all, so a job that was cut off can simply run again.
rerun-incomplete: true
# The default scheduler starts a solver for each decision, which costs more than our small jobs.
scheduler: greedy
