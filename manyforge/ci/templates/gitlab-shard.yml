@title@:
  extends: .shard
  stage: wave-@wave@
  tags: [$RUNNER_@arch@]
  variables:
    SHARD: @name@
    ONLY: @only@
    SKIP: @skip@
