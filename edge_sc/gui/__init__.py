"""The live window. Only this package imports Qt."""
