# Make the base's ROCm the usual one. Argument: its folder.
if [[ ! $1 -ef /opt/rocm ]]; then
    rm -rf /opt/rocm
    ln -s "$1" /opt/rocm
fi
echo /opt/rocm/lib >/etc/ld.so.conf.d/zzz-manyforge-rocm.conf
ldconfig

. "$RECIPE/clang-with-gcc.sh"
for name in clang clang++; do
    with_our_gcc >>"/opt/rocm/llvm/bin/$name.cfg"
done
