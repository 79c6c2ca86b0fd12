# PyPI never replaces a file, so all of the release is checked before any of it is uploaded.
pypi-check:
  needs: merge
  if: ${{ !cancelled() && needs.merge.result == 'success' && github.ref_type == 'tag' }}
  runs-on: ubuntu-24.04
  steps:
    @{ part("github-set-up.yml") | indent(4) }@
    @{ part("github-wheelhouse.yml") | indent(4) }@
    - run: manyforge publish "$WORK/wheelhouse" "$WORK/dist" --for-pypi
    - uses: actions/upload-artifact@v7
      with:
        name: for-pypi
        path: ${{ runner.temp }}/manyforge/dist
        compression-level: 0
        overwrite: true
        retention-days: 7

# Once, on PyPI, add a trusted publisher with the workflow wheels.yml and the environment pypi.
pypi:
  needs: pypi-check
  if: ${{ !cancelled() && needs.pypi-check.result == 'success' }}
  runs-on: ubuntu-24.04
  environment: pypi
  permissions: { id-token: write }
  steps:
    - uses: actions/download-artifact@v8
      with: { name: for-pypi, path: dist }
    - uses: pypa/gh-action-pypi-publish@release/v1
