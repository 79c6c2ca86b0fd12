# The last layer of every image.
if [[ -e $CUDA/bin/nvcc ]]; then
    mkdir -p "$FORGE/driver-stub"
    for stub in "$CUDA"/lib64/stubs/lib{cuda,nvidia-ml}.so; do
        [[ ! -e $stub ]] || cp --dereference "$stub" "$FORGE/driver-stub/${stub##*/}.1"
    done
    echo "$CUDA/lib64" >/etc/ld.so.conf.d/000-manyforge-cuda.conf
    ldconfig
fi
(cd "$FORGE/contents" && grep -H . -- *.txt) | sed 's/\.txt:/ /' >"$FORGE/contents.txt"
"$TOOL_PYTHON" "$RECIPE/describe.py" "$RECIPE" >"$FORGE/image.json"
