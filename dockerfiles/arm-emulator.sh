# Let an x86_64 image start Arm programs, and pass for an Arm machine.
root=$FORGE/arm qemu=$FORGE/qemu/bin/qemu-execve-aarch64
triple=aarch64-conda-linux-gnu
unpack qemu "$FORGE/qemu"
trim "$SCRATCH/qemu"
cp -a "$SCRATCH/qemu" "$FORGE/qemu"

# qemu shows an Arm program each file in $root in place of the one at /.
install_list arm-gcc "$SCRATCH/arm-gcc"
unpack arm-zlib /usr
sysroot=$SCRATCH/arm-gcc/$triple/sysroot
mkdir -p "$root"/{etc,lib,lib64}
cp -a "$sysroot"/lib64/{*.so.[0-9]*,*-[0-9]*.so} "$root/lib64/"
cp -L "$SCRATCH/arm-zlib/lib/libz.so.1" "$root/lib64/"
ln -s ../lib64/ld-linux-aarch64.so.1 "$root/lib/"
for library in "$SCRATCH/arm-gcc/lib/gcc/$triple"/*/lib{atomic.so.1,gcc_s.so.1,stdc++.so.6}; do
    "$SCRATCH/arm-gcc/bin/$triple-strip" --strip-unneeded -o "$root/lib64/${library##*/}" "$library"
done

install_list own-gcc "$SCRATCH/own-gcc"
flags=(-O2 -shared -fPIC "-DQEMU=\"$qemu\"" "-DROOT=\"$root\"" "$RECIPE/run_arm.c" -ldl)
"$SCRATCH/arm-gcc/bin/$triple-gcc" "${flags[@]}" -o "$root/lib64/run-arm.so"
own_gcc=$SCRATCH/own-gcc/bin/x86_64-conda-linux-gnu-gcc
"$own_gcc" "${flags[@]}" -o "$FORGE/qemu/run-arm.so"
"$own_gcc" -O1 -shared -fPIC -w "$RECIPE/huge_pages.c" -o "$FORGE/qemu/huge-pages.so"
rm "$FORGE/contents/own-gcc.txt"
echo /lib64/run-arm.so >"$root/etc/ld.so.preload"
echo "$FORGE/qemu/run-arm.so" >/etc/ld.so.preload

# Each loader has its own cache of the same folders, and passes over the other's libraries.
mv /usr/sbin/ldconfig "$FORGE/qemu/ldconfig-x86_64"
cp "$(find "$sysroot" -type f -name ldconfig -print -quit)" "$FORGE/qemu/ldconfig-aarch64"
cat >/usr/sbin/ldconfig <<END
#!/bin/sh
case " \$* " in *" -p "*) exec $FORGE/qemu/ldconfig-aarch64 -C $root/etc/ld.so.cache "\$@" ;; esac
$FORGE/qemu/ldconfig-x86_64 "\$@" 2>/dev/null
$FORGE/qemu/ldconfig-aarch64 -C $root/etc/ld.so.cache "\$@" 2>/dev/null
END
chmod +x /usr/sbin/ldconfig
ldconfig

rm -f /usr/bin/{arch,uname}
printf '#!/bin/sh\necho aarch64\n' >/usr/bin/arch
printf '#!/bin/sh\n%s "$@" | sed s/x86_64/aarch64/g\n' "$FORGE/system/bin/uname" >/usr/bin/uname
chmod +x /usr/bin/{arch,uname}
