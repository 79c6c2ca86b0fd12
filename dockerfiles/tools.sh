# The programs of a build image, other than compilers.
prefix=$FORGE/build-tools
unpack build-tools "$prefix"
trim "$SCRATCH/build-tools"
# CMake searches its own prefix for libraries.
find "$SCRATCH/build-tools/lib" -maxdepth 1 -type l -name '*.so' -delete
rm -rf "$SCRATCH"/build-tools/{doc,share/cmake-*/Help}
cp -a "$SCRATCH/build-tools" "$prefix"

for name in cmake cpack ctest git make ninja patchelf; do
    ln -s "$prefix/bin/$name" "$TOOLS_BIN/$name"
done
link_missing "$prefix/bin" bunzip2 bzip2 cmp curl diff file git make patch perl unxz unzip xz zstd

cat >"$TOOLS_BIN/pkg-config" <<END
#!/bin/sh
folders=/usr/local/lib64/pkgconfig:/usr/local/lib/pkgconfig:/usr/lib64/pkgconfig
folders=\$folders:/usr/lib/$ARCH-linux-gnu/pkgconfig:/usr/lib/pkgconfig:/usr/share/pkgconfig
PKG_CONFIG_LIBDIR=\${PKG_CONFIG_LIBDIR-\$folders} exec $prefix/bin/pkg-config.bin "\$@"
END
chmod +x "$TOOLS_BIN/pkg-config"
"$TOOLS_BIN/pkg-config" --version >/dev/null

pip_install tool-python "$TOOL_PYTHON" "auditwheel~=6.8.2"
ln -s "$FORGE/python/bin/auditwheel" "$TOOLS_BIN/auditwheel"
