# Intel's SYCL compiler, or only its run-time libraries.
prefix=$FORGE/oneapi
unpack oneapi "$prefix"
cd "$SCRATCH/oneapi"
rm -rf share/{doc,man} bin/compiler/{clangd,clang-{format,include-fixer,tidy},modularize}
# The programs of the libraries that it needs would come first on PATH.
find bin -mindepth 1 -maxdepth 1 ! -name 'ic[px]*' ! -name 'dpcpp*' ! -name 'sycl*' \
    ! -name compiler ! -name opencl-aot -delete
rm -f bin/*.cfg lib/lib{z,zstd,lzma,xml2,iconv}.{so,a}

# The CPU device needs TBB, and conda-forge's build of that needs a newer C++ runtime.
uv pip install --quiet --no-deps --python "$TOOL_PYTHON" --prefix "$SCRATCH/tbb" "tbb>=2022,<2024"
rm -f lib/libtbb*
cp "$SCRATCH"/tbb/lib/libtbb{.so.12,malloc.so.2} lib/
echo "$SCRATCH"/tbb/lib/python*/site-packages/tbb-*-info | sed 's|.*/||' >"$FORGE/contents/tbb.pypi.txt"

. "$RECIPE/clang-with-gcc.sh"
if [[ -e bin/icpx ]]; then
    with_our_gcc | tee bin/icx.cfg >bin/icpx.cfg
fi
cp -a "$SCRATCH/oneapi" "$prefix"
printf '%s\n' /usr/lib64 "/usr/lib/$ARCH-linux-gnu" "$prefix/lib" \
    >/etc/ld.so.conf.d/zzz-manyforge-oneapi.conf
ldconfig 2>/dev/null # it remarks on libraries that are copies rather than links
