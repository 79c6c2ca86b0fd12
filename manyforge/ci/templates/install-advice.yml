# Where pip gets manyforge: "manyforge[s3] @ git+https://HOST/manyforge.git@COMMIT", or a wheel's
# URL after the first @. Never write the name alone: on PyPI it may be somebody else's.
