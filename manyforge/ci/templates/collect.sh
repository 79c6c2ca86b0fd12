manyforge merge "$WORK/output" --only "$ONLY" --partial --output "$WORK/own/$SHARD"
if [ -d "$WORK/cache" ]; then find "$WORK/cache" -type f -mtime +30 -delete; fi
