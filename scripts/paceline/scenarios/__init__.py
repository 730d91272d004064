"""The built-in scenarios. Each file here is loaded like any other plug-in."""
