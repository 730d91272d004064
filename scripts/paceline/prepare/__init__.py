"""Pin, fetch, build and export all that a measurement needs."""
