"""The built-in kinds of model. Each is loaded like any other plug-in."""
