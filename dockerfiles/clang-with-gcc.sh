# with_our_gcc: print the lines of a clang's configuration that make it use the C++ library of the
# image's GCC, which keeps to the baseline. A base's own GCC is found without any.
with_our_gcc() {
    local folder
    for folder in "$FORGE/gcc/lib/gcc/$ARCH-conda-linux-gnu"/*; do
        local headers=$FORGE/gcc/$ARCH-conda-linux-gnu/include/c++
        if [[ ! -e $headers/${folder##*/} ]]; then
            mkdir -p "$headers"
            ln -s "$folder/include/c++" "$headers/${folder##*/}"
        fi
        printf '\n%s\n' "--gcc-install-dir=$folder"
    done
}
