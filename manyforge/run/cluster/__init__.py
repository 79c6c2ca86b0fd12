"""Jobs on a Dask cluster whose workers each have their own Docker daemon."""
