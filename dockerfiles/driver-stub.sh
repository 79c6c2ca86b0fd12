# For a runtime image: the driver's stubs, in a folder that is on no search path.
mkdir -p "$FORGE/driver-stub"
for list in "$@"; do
    unpack "$list" "$CUDA"
    for stub in "$SCRATCH/$list"/targets/*/lib/stubs/lib{cuda,nvidia-ml}.so; do
        cp --dereference "$stub" "$FORGE/driver-stub/${stub##*/}.1"
    done
done
