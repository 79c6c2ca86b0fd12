# Interpreters for Arm. Emulated, compiling pip's modules in advance would take minutes.
unset UV_COMPILE_BYTECODE
. "$RECIPE/pythons.sh"
