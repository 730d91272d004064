"""Resolving, building and installing the software that a branch stands for."""
