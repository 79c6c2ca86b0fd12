# For a runtime image: Arm's forms of the driver's stubs.
. "$RECIPE/driver-stub.sh"
install_list arm-binutils "$SCRATCH/binutils"
rm "$FORGE/contents/arm-binutils.txt"
for stub in "$FORGE"/driver-stub/*; do
    "$TOOL_PYTHON" "$RECIPE/arm_stub.py" "$SCRATCH/binutils/bin" "$stub" "$SCRATCH/stub"
    mv "$SCRATCH/stub" "$stub"
done
