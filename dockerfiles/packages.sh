# The user's packages from conda-forge. The image's variables lead the tools to this prefix.
prefix=$FORGE/packages
install_list packages "$prefix"
rm -rf "$prefix"/share/{doc,info,man}
mkdir -p "$prefix"/{bin,include,lib}

# Neither the linker nor the loader may prefer this prefix's newer C++ runtime to the image's.
rm -f "$prefix"/lib/{libstdc++,libgcc_s}.so
printf '%s\n' /usr/lib64 "/usr/lib/$ARCH-linux-gnu" "$prefix/lib" \
    >/etc/ld.so.conf.d/zzz-manyforge-packages.conf
ldconfig
