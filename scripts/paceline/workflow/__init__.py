"""Join the plan to Snakemake, and run its jobs."""
