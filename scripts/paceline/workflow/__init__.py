"""What joins the plan to Snakemake: the lock, the hooks and the running of one job."""
