if [ -n "$SKIP" ]; then
  manyforge merge "$WORK"/shards/* --partial --output "$WORK/output"
fi
eval "set -- $ARGUMENTS"  # each word was quoted by the plan
cd "$PROJECT"
manyforge run "$@" --only "$ONLY" --skip "$SKIP" \
  --cache-url "${CACHE_URL:-$WORK/cache}" --output "$WORK/output"
