# The files go to the tag's release, and an index of them to whl/ on the branch gh-pages.
# Once, in Settings > Pages, choose that branch as the source.
release:
  needs: merge
  if: ${{ !cancelled() && needs.merge.result == 'success' && github.ref_type == 'tag' }}
  runs-on: ubuntu-24.04
  concurrency: { group: wheel-index, queue: max } # or a third tag would cancel the second
  permissions: { contents: write, pages: write }
  env:
    TAG: ${{ github.ref_name }}
  steps:
    - uses: actions/checkout@v6
    @{ part("github-set-up.yml") | indent(4) }@
    @{ part("github-wheelhouse.yml") | indent(4) }@
    - name: Upload the files, and add them to the index
      env:
        GH_TOKEN: ${{ github.token }}
      run: |
        @{ part("release.sh") | indent(8) }@
