"""What runs inside a branch's environment.

It imports only the standard library, NumPy and its plug-ins. It keeps to Python 3.9, because a
branch's interpreter may be older than the host's.
"""
