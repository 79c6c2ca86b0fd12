# Written by `manyforge init --ci github`, and yours to edit.
#
# Repository variables and secrets, all optional:
#   PUBLISH_TO   s3://bucket/prefix, with the secrets PUBLISH_ACCESS_KEY_ID and
#                PUBLISH_SECRET_ACCESS_KEY. Without it the wheelhouse is only kept as an artifact.
#   CACHE_URL    s3://bucket/prefix, with the secrets CACHE_ACCESS_KEY_ID and
#                CACHE_SECRET_ACCESS_KEY. Without it each shard uses GitHub's cache.
name: wheels

on:
  schedule:
    - cron: "17 2 * * *"
  @triggers@

permissions:
  contents: read

concurrency: wheels-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  # Where pip gets manyforge. It is not on PyPI: unless your own index has it, write
  # "manyforge[s3] @ git+https://HOST/manyforge.git@COMMIT", or a wheel's URL after the first @.
  INSTALL: @install@
  PROJECT: @project@
  RUNNERS: "20" # how many jobs your account runs at once

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      @outputs@
    steps:
      - uses: actions/checkout@v5
        with: { fetch-depth: 0, submodules: recursive, persist-credentials: false }
      @set_up@
      - name: Plan
        id: plan
        run: |
          cd "$PROJECT"
          set --  # add flags here, such as --no-jax; every shard gets them
          mkdir -p "$WORK"
          manyforge plan "$@" --format json > "$WORK/plan.json"
          manyforge plan "$@" --format github --runners "$RUNNERS" > "$WORK/matrix.json"
          python - "$WORK/matrix.json" >> "$GITHUB_OUTPUT" <<'END'
          import itertools, json, sys
          shards = json.load(open(sys.argv[1]))["include"]
          for wave, some in itertools.groupby(shards, lambda shard: shard["wave"]):
              print(f"wave-{wave}=" + json.dumps({"include": list(some)}))
          END
      - uses: actions/upload-artifact@v7
        with:
          name: plan
          path: ${{ runner.temp }}/manyforge/plan.json
          overwrite: true

  # Stages that others need are built in an earlier wave. A wave with no shards is skipped.
  @waves@

  merge:
    needs: [plan, @all_waves@]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ubuntu-24.04
    steps:
      @set_up@
      - uses: actions/download-artifact@v8
        with:
          name: plan
          path: ${{ runner.temp }}/manyforge
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          merge-multiple: true
          path: ${{ runner.temp }}/manyforge/shards
      - name: Merge, and fail unless every job of the plan is there
        run: manyforge merge "$WORK"/shards/* --plan "$WORK/plan.json" --output "$WORK/wheelhouse"
      - if: ${{ always() }}
        uses: actions/upload-artifact@v7
        with:
          name: wheelhouse
          path: ${{ runner.temp }}/manyforge/wheelhouse
          compression-level: 0
          overwrite: true

  # Signed proof of which commit and workflow made each file: `gh attestation verify FILE`.
  # Outside GitHub Enterprise, only public repositories have it.
  attest:
    needs: merge
    if: >-
      ${{ !cancelled() && needs.merge.result == 'success'
      && github.event.repository.visibility == 'public' }}
    runs-on: ubuntu-24.04
    permissions: { contents: read, id-token: write, attestations: write }
    steps:
      - uses: actions/download-artifact@v8
        with: { name: wheelhouse, path: wheelhouse }
      - uses: actions/attest-build-provenance@v3
        with:
          subject-path: |
            wheelhouse/*.whl
            wheelhouse/*.tar.gz

  publish:
    needs: merge
    if: >-
      ${{ !cancelled() && needs.merge.result == 'success' && vars.PUBLISH_TO != ''
      && (github.event_name == 'schedule' || github.ref_type == 'tag'
      || github.ref_name == github.event.repository.default_branch) }}
    runs-on: ubuntu-24.04
    steps:
      @set_up@
      - uses: actions/download-artifact@v8
        with:
          name: wheelhouse
          path: ${{ runner.temp }}/manyforge/wheelhouse
      - name: Publish
        env:
          PUBLISH_TO: ${{ vars.PUBLISH_TO }}
          AWS_ACCESS_KEY_ID: ${{ secrets.PUBLISH_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.PUBLISH_SECRET_ACCESS_KEY }}
        run: manyforge publish "$WORK/wheelhouse" "$PUBLISH_TO"
