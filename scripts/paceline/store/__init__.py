"""What jobs keep on disk: products, records, job files, and digests of the user's files."""
