mkdir -p "$WORK/cache"
if [ -n "$(find "$WORK/cache" -type f -mtime +30 -print -quit)" ]; then
  rm -r "$WORK/cache"  # it only grows, so it starts afresh once a month
fi
if [ -n "$SKIP" ]; then
  manyforge merge "$WORK"/shards/* --partial --output "$WORK/output"
fi
eval "set -- $ARGUMENTS"  # each word was quoted by the plan
cd "$PROJECT"
manyforge run "$@" --only "$ONLY" --skip "$SKIP" \
  --cache-url "${CACHE_URL:-$WORK/cache}" --output "$WORK/output"
