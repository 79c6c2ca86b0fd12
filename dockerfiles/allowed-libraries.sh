# For a runtime image: libraries that manylinux_2_28 lets a wheel expect. Arguments: sonames.
prefix=$FORGE/allowed
unpack allowed "$prefix"
trim "$SCRATCH/allowed"
cp -a "$SCRATCH/allowed" "$prefix"

# What these need in turn stays in the prefix, out of a wheel's reach.
unpack patchelf "$SCRATCH/patchelf"
for soname in "$@"; do
    cp --dereference "$prefix/lib/$soname" /usr/lib64/
    "$SCRATCH/patchelf/bin/patchelf" --set-rpath "$prefix/lib" "/usr/lib64/$soname"
done
rm "$FORGE/contents/patchelf.txt"
ldconfig
