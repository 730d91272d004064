"""The built-in runtimes. Each file or folder here is loaded like any other plug-in."""
