# Written by `manyforge plan --format gitlab`. The parent pipeline's variables override these.
stages: [@waves@, merge, publish]

workflow:
  rules:
    - when: always

variables:
  INSTALL: @install@
  RUNNER_X86_64: saas-linux-medium-amd64
  RUNNER_AARCH64: saas-linux-medium-arm64
  PROJECT: .
  ARGUMENTS: { value: @arguments@, expand: false }
  PLAN_ARGUMENTS: { value: @plan_arguments@, expand: false }
  WORK: $CI_PROJECT_DIR/.wheels
  GIT_DEPTH: "0"
  GIT_SUBMODULE_STRATEGY: recursive

default:
  image: python:3.12
  before_script:
    - python -m pip install "$INSTALL"
    # Artifacts and caches must lie in the checkout, but they are no part of the source.
    - mkdir -p "$WORK" && echo '*' > "$WORK/.gitignore"

.shard:
  when: always
  services: ["docker:dind"]
  variables:
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_CERT_PATH: /certs/client
    DOCKER_TLS_VERIFY: "1"
  cache:
    key: manyforge-$SHARD
    paths: [.wheels/cache]
    when: always
  script:
    - |
      if [ -d "$WORK/own" ]; then mv "$WORK/own" "$WORK/shards"; fi
      @build@
  after_script:
    - |
      @collect@
  artifacts:
    paths: [.wheels/own/$SHARD]
    when: always
    expire_in: 7 days

@shards@

merge:
  stage: merge
  when: always
  script:
    - |
      eval "set -- $PLAN_ARGUMENTS"  # each word was quoted by the plan
      cd "$PROJECT"
      manyforge plan "$@" --format json > "$WORK/plan.json"
      manyforge merge "$WORK"/own/* --plan "$WORK/plan.json" --output "$WORK/wheelhouse"
  artifacts:
    paths: [.wheels/wheelhouse]
    when: always

publish:
  stage: publish
  needs: [merge]
  rules:
    - if: $PUBLISH_TO && ($CI_COMMIT_TAG || $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH)
  resource_group: wheels-publish
  variables:
    GIT_STRATEGY: none
  script:
    - manyforge publish "$WORK/wheelhouse" "$PUBLISH_TO"
