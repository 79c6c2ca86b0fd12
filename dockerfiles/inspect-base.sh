# Print what a base image has, one fact a line. It may have little more than bash.
shopt -s nullglob
PATH=$PATH:/usr/bin:/bin

echo "libc $(getconf GNU_LIBC_VERSION 2>/dev/null || ldd --version 2>&1)"
[[ -x /opt/manyforge/python/bin/python ]] && echo "part base.sh"
[[ -d /opt/manyforge/build-tools ]] && echo "part tools.sh"

if command -v gcc >/dev/null && g++ -x c++ -include cstdio -E /dev/null >/dev/null 2>&1; then
    echo "gcc $(g++ -dumpfullversion -dumpversion)"
fi

for python in /opt/python/cp3*/bin/python; do
    "$python" -c 'import ssl' 2>/dev/null && echo "python $python"
done

nvcc=$(command -v nvcc)
for folder in /usr/local/cuda /usr/local/cuda-* "${CUDA_HOME:-}" "${nvcc%/bin/nvcc}"; do
    [[ $folder && $("$folder/bin/nvcc" --version 2>/dev/null) =~ release\ ([0-9]+\.[0-9]+) ]] || continue
    version=${BASH_REMATCH[1]}
    [[ $folder -ef /usr/local/cuda && ! -L /usr/local/cuda ]] && folder=/usr/local/cuda
    echo "toolkit $version $folder"
    for header in "$folder"/{,extras/CUPTI/}include/{,nvtx3/}*.h /usr/include/{,*-gnu/}{cudnn,nccl}*.h; do
        echo "header $version ${header##*/}"
    done
done

for folder in /opt/rocm /opt/rocm-*; do
    [[ -f $folder/.info/version && $(<"$folder/.info/version") =~ ^([0-9]+\.[0-9]+)\.[0-9]+ ]] || continue
    echo "toolkit rocm${BASH_REMATCH[1]} $folder"
    echo "toolkit rocm${BASH_REMATCH[0]} $folder"
done

for header in /usr/local/cuda/include/cudnn_version.h /usr/include/{,*-gnu/}cudnn_version.h; do
    if [[ -f $header && $(<"$header") =~ define\ CUDNN_MAJOR\ +([0-9]+) ]]; then
        echo "cudnn ${BASH_REMATCH[1]}"
    fi
done
exit 0
