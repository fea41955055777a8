"""Walking, tracing and comparing models: what the transforms, export and tuning share."""
