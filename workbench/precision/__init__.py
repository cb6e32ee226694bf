"""Finding where lower precision breaks a model, and writing the precision into its graph."""
