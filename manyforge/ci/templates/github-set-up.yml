- uses: actions/setup-python@v6
  with:
    python-version: "3.12"
- name: Install manyforge
  run: |
    @{ part("install.sh") | indent(4) }@
    echo "WORK=$RUNNER_TEMP/manyforge" >> "$GITHUB_ENV"
