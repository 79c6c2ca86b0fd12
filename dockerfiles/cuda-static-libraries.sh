# The static archives of CUDA libraries. Argument: the package list.
unpack "$1" "$CUDA"
find "$SCRATCH/$1/targets" -type f -name '*_static*.a' ! -name '*.alt.a' \
    -exec cp --remove-destination -t "$CUDA/lib64/" {} +
# They may be of a later CUDA than the toolkit, which the build then says.
sed -n 's|.*/cuda-version-\([0-9.]*\)-.*|\1|p' "$RECIPE/$1.contents" >"$CUDA/static-version.txt"
