manyforge merge "$WORK/output" --only "$ONLY" --partial --to-cache "${CACHE_URL:-}" \
  --output "$WORK/own/$SHARD"
