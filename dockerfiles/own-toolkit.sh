# Put the base's own toolkit at the usual path. Argument: its folder.
rm -rf "$CUDA"
ln -s "$1" "$CUDA"
