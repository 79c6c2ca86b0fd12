# Take away parts of a base that another layer replaces. Arguments: their folders.
rm -rf "$@"
