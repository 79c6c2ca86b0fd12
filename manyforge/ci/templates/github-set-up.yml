- uses: actions/setup-python@v6
  with:
    python-version: "3.12"
- name: Install manyforge
  run: |
    @install_it@
    echo "WORK=$RUNNER_TEMP/manyforge" >> "$GITHUB_ENV"
