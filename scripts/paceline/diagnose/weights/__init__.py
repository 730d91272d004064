"""The weights stage, which finds differences between two models that no check can show."""
