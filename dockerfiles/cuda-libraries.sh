# CUDA libraries, arranged as NVIDIA's installer does. Arguments: PART:LIST, where PART is
# `all`, `headers` (with the stubs for linking) or `runtime`.
target=targets/${ARCH/aarch64/sbsa}-linux
if [[ ! -e $CUDA/lib64 ]]; then
    mkdir -p "$CUDA/$target/lib"
    ln -s "$target/lib" "$CUDA/lib64"
fi

for argument in "$@"; do
    part=${argument%%:*} list=${argument#*:}
    unpack "$list" "$CUDA"
    # The toolkit's own libraries are under targets/; cuDNN and NCCL are not.
    from=$SCRATCH/$list/$target
    [[ -d $from ]] || from=$SCRATCH/$list
    mkdir -p "$from"/{include,lib}
    find "$from/lib" -name '*_static*.a' ! -name 'libnvperf*' -delete
    case $part in
    headers) find "$from/lib" -maxdepth 1 ! -type d -delete ;;
    runtime) rm -rf "$from"/include "$from"/lib/{*.a,cmake,pkgconfig,stubs} ;;
    esac
    if [[ -d $from/include ]]; then
        cp -a --remove-destination "$from/include/." "$CUDA/include/"
    fi
    cp -a --remove-destination "$from/lib/." "$CUDA/lib64/"
done
echo "$CUDA/lib64" >/etc/ld.so.conf.d/000-manyforge-cuda.conf
ldconfig
