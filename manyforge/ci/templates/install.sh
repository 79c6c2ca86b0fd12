python -m pip install "$INSTALL" ||
  { echo "Check INSTALL in the workflow: it must say where pip gets manyforge." >&2; exit 1; }
