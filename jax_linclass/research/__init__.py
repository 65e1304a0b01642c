"""Many fits of the same rows: paths, folds and resamples."""
