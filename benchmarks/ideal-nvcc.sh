#!/bin/bash
# nvcc for a tool that costs nothing: one job compiles a file, and the others copy it unchecked.
real=/usr/local/cuda/bin/nvcc output=a.out depfile='' source='' last=''
for word; do
    case $last in -o) output=$word ;; -MF) depfile=$word ;; esac
    case $word in *.cu) source=${word##*/} ;; esac
    last=$word
done
[ "$source" ] || exec $real "$@"
kept=/shared/$source
if mkdir "$kept.lock" 2>/dev/null; then
    # manyforge's tuning. CMake reads the messages of its probes, so those stay as they are.
    [[ $source == CMake* ]] || set -- "$@" --threads=0 -Xcompiler --param=ggc-min-heapsize=2097152
    LD_PRELOAD=/tools/huge-pages.so $real "$@" >"$kept.log" 2>&1 && cp "$output" "$kept.o"
    touch "$kept.done"
else
    exec 9<> <(:) # to wait on, as each `sleep` would cost a process
    until [ -e "$kept.done" ]; do read -rt 0.1 -u 9; done
    cp "$kept.o" "$output"
    [ -z "$depfile" ] || echo "$output:" >"$depfile"
fi
cat "$kept.log" && [ -e "$kept.o" ]
