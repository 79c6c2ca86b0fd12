# Interpreters at PyPA's paths. Arguments: their tags, as cp312-cp312.
mkdir -p "$SCRATCH/python" /opt/python /usr/local/bin
for tag in "$@"; do
    unpack "$tag" "/opt/python/$tag"
    prefix=$SCRATCH/python/$tag
    mv "$SCRATCH/$tag" "$prefix"

    mv "$prefix/include" "$SCRATCH/include-$tag"
    trim "$prefix"
    rm -rf "$prefix"/compiler_compat "$prefix"/*-conda*-linux-gnu \
        "$prefix"/lib/python3.*/{config-*/*.a,idlelib,test,turtledemo}
    # The libraries' own programs would come first on PATH wherever this folder does.
    find "$prefix/bin" -mindepth 1 ! -name 'python*' -delete
    mkdir "$prefix/include"
    mv "$SCRATCH/include-$tag"/python3* "$prefix/include/"
    # Python.h of older releases includes crypt.h, which is no longer part of glibc.
    for headers in "$prefix"/include/python3*; do
        if grep -q '<crypt.h>' "$headers/Python.h"; then
            sed -i '/define HAVE_CRYPT_H/d' "$headers/pyconfig.h"
        fi
    done
    "$TOOL_PYTHON" "$RECIPE/adapt_python.py" "$prefix"
    rm -rf "/opt/python/$tag"
done
# One copy keeps the hard links between the libraries that the interpreters share.
cp -a "$SCRATCH/python/." /opt/python/

for tag in "$@"; do
    python=/opt/python/$tag/bin/python
    "$python" -c 'import bz2, ctypes, lzma, sqlite3, ssl, sysconfig, zlib; sysconfig.get_config_vars()'
    pip_install "$tag" "$python" pip build packaging
    version=${tag##*-cp3}
    ln -sf "$python" "/usr/local/bin/python3.${version%m}"
done
