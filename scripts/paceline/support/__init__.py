"""Plumbing that every other part uses. The worker imports some of it, so this file stays empty."""
