"""The built-in metrics. Each file here is loaded like any other plug-in."""
