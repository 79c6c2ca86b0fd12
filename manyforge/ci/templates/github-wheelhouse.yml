- uses: actions/download-artifact@v8
  with:
    name: wheelhouse
    path: ${{ runner.temp }}/manyforge/wheelhouse
- name: Fetch the wheels that were handed on through the cache
  env:
    @{ part("github-cache.yml") | indent(4) }@
  run: |
    if [ -n "$CACHE_URL" ]; then
      mv "$WORK/wheelhouse" "$WORK/listed"
      manyforge merge "$WORK/listed" --from-cache "$CACHE_URL" --partial --output "$WORK/wheelhouse"
      rm -r "$WORK/listed"
    fi
