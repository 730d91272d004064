"""Paceline: did this branch make my models slower or wrong, and which operator did it?"""

__version__ = "0.1.0"
