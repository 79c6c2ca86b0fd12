# What every image has: a shell and its tools, the C++ runtime that manylinux_2_28 promises,
# the tool Python and uv.
unpack system "$FORGE/system"
unpack cxx-runtime /usr
unpack tool-python "$FORGE/python"

mkdir -p /usr/share
for data in terminfo zoneinfo; do
    [[ -e /usr/share/$data ]] || cp -a "$SCRATCH/system/share/$data" /usr/share/
done
rm -rf "$SCRATCH/system/share/zoneinfo"
trim "$SCRATCH/system"
ln -s /usr/share/terminfo "$SCRATCH/system/share/terminfo"
cp -a "$SCRATCH/system" "$FORGE/system"

if [[ -d $FORGE/seed ]]; then
    rm /usr/bin/bash
    ln -s "$FORGE/system/bin/bash" /usr/bin/bash
    ln -s bash /usr/bin/sh
fi
programs=("$FORGE"/system/bin/*)
link_missing "$FORGE/system/bin" "${programs[@]##*/}"
hash -r
rm -rf "$FORGE/seed"

provide_library "$SCRATCH/cxx-runtime/lib/libgcc_s.so.1"
provide_library "$SCRATCH/cxx-runtime/lib/libstdc++.so.6"
provide_library "$SCRATCH/tool-python/lib/libz.so.1"

for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt; do
    [[ -e $bundle ]] || install -D -m 644 "$SCRATCH/tool-python/ssl/cacert.pem" "$bundle"
done

trim "$SCRATCH/tool-python"
rm -rf "$SCRATCH"/tool-python/lib/libpython* \
    "$SCRATCH"/tool-python/lib/python3.*/{config-*/*.a,idlelib,lib2to3,test,tkinter,turtledemo}
cp -a "$SCRATCH/tool-python" "$FORGE/python"
ln -s "$FORGE/python/bin/uv" "$TOOLS_BIN/uv"
pip_install tool-python "$TOOL_PYTHON" "packaging>=24.2" "pyelftools>=0.31"
