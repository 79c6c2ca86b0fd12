# The CUDA compiler and runtime, arranged as NVIDIA's installer does. Argument: the version.
target=targets/${ARCH/aarch64/sbsa}-linux
unpack toolkit "$CUDA"
from=$SCRATCH/toolkit
to=$SCRATCH/cuda

mkdir -p "$to/bin" "$to/$target"
mv "$from/$target"/{include,lib} "$to/$target/"
ln -s "$target/include" "$to/include"
ln -s "$target/lib" "$to/lib64"
cp -aL "$from/nvvm" "$to/nvvm"
cp -aL "$from"/bin/* "$to/bin/"
find "$to" -xtype l -delete

# These are links, so that a shim can take the name without a container copying the program.
for program in nvcc ptxas; do
    mv "$to/bin/$program" "$to/bin/$program-$1"
    ln -s "$program-$1" "$to/bin/$program"
done
rm -f "$to/bin/nvcc.profile"
cat >"$to/bin/nvcc.profile" <<'END'
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/$(_TARGET_DIR_)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/$(_TARGET_DIR_)/lib/stubs" "-L$(TOP)/$(_TARGET_DIR_)/lib"
END
if [[ -d $to/include/cccl ]]; then
    echo 'SYSTEM_INCLUDES += "-isystem" "$(TOP)/$(_TARGET_DIR_)/include/cccl" $(_SPACE_)' \
        >>"$to/bin/nvcc.profile"
fi
printf '{"cuda": {"name": "CUDA SDK", "version": "%s"}}\n' \
    "$("$to/bin/nvcc" --version | sed -n 's/.*, V//p')" >"$to/version.json"

rm -rf "$CUDA"
cp -a "$to" "$CUDA"
[[ -e $CUDA-$1 ]] || ln -s cuda "$CUDA-$1"
echo "$CUDA/lib64" >/etc/ld.so.conf.d/000-manyforge-cuda.conf
ldconfig
