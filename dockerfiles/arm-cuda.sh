# CUDA's libraries for Arm, from NVIDIA's packages on PyPI. Arguments: LIST:PACKAGE, where LIST
# names the library's version for x86_64, and is not installed.
mkdir -p "$CUDA/lib64"
if [[ -d $CUDA/targets/x86_64-linux && ! -e $CUDA/targets/sbsa-linux ]]; then
    # The headers are the same. nvcc and CMake each choose one of these names.
    ln -s x86_64-linux "$CUDA/targets/sbsa-linux"
    ln -s x86_64-linux "$CUDA/targets/aarch64-linux"
    mv "$CUDA/lib64/stubs" "$SCRATCH/stubs"
    rm -rf "$CUDA"/lib64/*.{a,so,so.*}
    mkdir "$CUDA/lib64/stubs"
    for stub in "$SCRATCH"/stubs/lib{cuda,nvidia-ml}.so; do
        [[ ! -e $stub ]] || "$TOOL_PYTHON" "$RECIPE/arm_stub.py" "$FORGE/gcc/bin" \
            "$stub" "$CUDA/lib64/stubs/${stub##*/}"
    done
fi
if [[ -e $RECIPE/arm-archives.txt ]]; then
    unpack arm-archives "$CUDA"
    find "$SCRATCH/arm-archives/targets" -type f -name '*.a' -exec cp -t "$CUDA/lib64/" {} +
fi

for argument in "$@"; do
    list=${argument%%:*} folder=$SCRATCH/${argument#*:}
    version=$(sed -nE '1s/.*-([0-9]+\.[0-9]+)[0-9.]*-[^-]+ .*/\1/p' "$RECIPE/$list.contents")
    UV_COMPILE_BYTECODE=0 uv pip install --quiet --no-deps --target "$folder" \
        --python "$TOOL_PYTHON" --python-platform aarch64-manylinux_2_34 "${argument#*:}==$version.*"
    uv pip freeze --quiet --python "$TOOL_PYTHON" --target "$folder" >"$FORGE/contents/$list.pypi.txt"
    for file in "$folder"/nvidia/*/lib/lib*; do
        name=${file##*/}
        mv "$file" "$CUDA/lib64/"
        [[ $name != *.so.* ]] || ln -sf "$name" "$CUDA/lib64/${name%%.so.*}.so"
    done
done
echo "$CUDA/lib64" >/etc/ld.so.conf.d/000-manyforge-cuda.conf
ldconfig
