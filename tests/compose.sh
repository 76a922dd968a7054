#!/usr/bin/env bash
# Brings up the real docker-compose.yml, disturbs a running job, and checks that its output is exact.
#
# It pulls no image. Those that it needs are stand-ins made from Debian's and conda-forge's packages, and the
# stand-in for Rust's image hands the Dockerfile a binary that was built outside: FRESHET_BINARY, or the debug build.
source "$(dirname "$0")/../scripts/common.sh"

export COMPOSE_PROJECT_NAME=freshet-test-$$ FRESHET_PORT=0
export FRESHET_IMAGE=$COMPOSE_PROJECT_NAME BUILD_IMAGE=$COMPOSE_PROJECT_NAME-rust
export RUNTIME_IMAGE=freshet-stand-in/debian:bookworm STORE_IMAGE=freshet-stand-in/seaweedfs:4.18
export PROMETHEUS_IMAGE=freshet-stand-in/prometheus:bookworm
scratch=$(mktemp -d)

compose() { if docker compose version &>/dev/null; then docker compose "$@"; else docker-compose "$@"; fi; }
has_image() { docker image inspect "$1" &>/dev/null; }
step() { echo "== [$SECONDS s] $*"; }

# Makes image $1 from the Dockerfile on standard input and the files in folder $2.
build_image() {
  cat >"$2/Dockerfile"
  docker build --quiet --tag "$1" "$2"
}

make_stand_ins() {
  local debian=$RUNTIME_IMAGE libraries
  if ! has_image $debian; then
    debian_packages debootstrap
    as_root debootstrap --variant=minbase --include=ca-certificates,wget bookworm "$scratch/debian" >/dev/null
    as_root tar -C "$scratch/debian" --exclude='*.deb' --exclude=./usr/share/{doc,locale,man} -c . | docker import - $debian
  fi

  if ! has_image $STORE_IMAGE; then
    conda_package seaweedfs 4.18
    mkdir "$scratch/store"
    cp "$cache/seaweedfs-4.18/bin/weed" "$scratch/store"
    build_image $STORE_IMAGE "$scratch/store" <<EOF
FROM $debian
COPY weed /usr/bin/
EOF
  fi

  if ! has_image $PROMETHEUS_IMAGE; then
    debian_packages prometheus
    mkdir "$scratch/prometheus"
    cp /usr/bin/prometheus "$scratch/prometheus"
    build_image $PROMETHEUS_IMAGE "$scratch/prometheus" <<EOF
FROM $debian
COPY prometheus /usr/bin/
RUN install --directory --owner nobody /prometheus
USER nobody
ENTRYPOINT ["prometheus"]
EOF
  fi

  # The binary links conda-forge's RocksDB, where an image built the ordinary way has it compiled in.
  mkdir "$scratch/runtime" "$scratch/runtime/lib"
  mapfile -t libraries < <(ldd "$binary" | awk -v cache="$cache" 'index($3, cache) == 1 { print $3 }')
  ((${#libraries[@]} == 0)) || cp "${libraries[@]}" "$scratch/runtime/lib"
  RUNTIME_IMAGE=$debian-libraries
  build_image $RUNTIME_IMAGE "$scratch/runtime" <<EOF
FROM $debian
COPY lib /usr/local/lib
RUN ldconfig && dpkg --status libssl3 zlib1g >/dev/null && ln -s /bin/true /usr/local/bin/apt-get
EOF

  mkdir "$scratch/rust"
  strip -o "$scratch/rust/freshet" "$binary"
  build_image "$BUILD_IMAGE" "$scratch/rust" <<EOF
FROM $debian
LABEL test=$COMPOSE_PROJECT_NAME
RUN ln -s /bin/true /usr/local/bin/cargo && ln -s /bin/true /usr/local/bin/apt-get
COPY freshet /source/target/release/
EOF
}

clean_up() {
  local status=$?
  ((status == 0)) || compose logs --no-color --tail 40 || true
  compose --profile monitoring down --volumes --remove-orphans --timeout 1 &>/dev/null || true
  docker rmi "$FRESHET_IMAGE" "$BUILD_IMAGE" &>/dev/null || true
  docker image prune --force --filter "label=test=$COMPOSE_PROJECT_NAME" &>/dev/null || true
  as_root rm -rf "$scratch"
  echo "compose: $((status == 0)) passed, $((status != 0)) failed"
}

wait_until() {
  local deadline=$((SECONDS + 120))
  until "$@"; do
    ((SECONDS < deadline)) || fail "gave up waiting until: $*; the job's status is $(job_status)"
    sleep 0.5
  done
}

# Asks from outside, through the published port.
job_status() { "$binary" status totals --output json; }
job_is() { job_status | jq --exit-status "$1" >/dev/null; }

# Waits until the job runs at parallelism $1 and has completed a checkpoint there.
wait_until_runs_at() {
  local running=".state == \"running\" and .parallelism == $1"
  wait_until job_is "$running"
  wait_until job_is "$running and .last_checkpoint > $(job_status | jq '.last_checkpoint // 0')"
}

prometheus_has() {
  compose --profile monitoring exec -T prometheus wget -q -O - "http://127.0.0.1:9090/api/v1/query?query=$1" |
    jq --exit-status '.data.result[0].value[1] == "1"' >/dev/null
}

all_healthy() { [[ $(docker inspect --format '{{.State.Health.Status}}' "$@" | sort -u) == healthy ]]; }

have micromamba || fail "this test needs micromamba, to install SeaweedFS"
debian_packages jq
if [[ -z ${FRESHET_BINARY:-} ]]; then
  scripts/setup
  # The same build as the other tests', so that nothing is compiled twice.
  cargo test --workspace --locked --test integration --no-run
fi
binary=${FRESHET_BINARY:-${CARGO_TARGET_DIR:-target}/debug/freshet}
trap clean_up EXIT

step "Make the stand-in images"
make_stand_ins

step "Bring the cluster up"
compose up --detach
coordinator=$(compose ps -q coordinator)
[[ $(docker exec "$coordinator" id -u) != 0 ]] || fail "the coordinator runs as root"
FRESHET_COORDINATOR=$(compose port coordinator 7070)
[[ $FRESHET_COORDINATOR == 127.0.0.1:* ]] || fail "the port is published on $FRESHET_COORDINATOR"
if FRESHET_TOKEN=wrong "$binary" jobs --coordinator "$FRESHET_COORDINATOR"; then fail "a wrong token was accepted"; fi
FRESHET_TOKEN=$(docker exec "$coordinator" cut -d= -f2 /secrets/token)
export FRESHET_COORDINATOR FRESHET_TOKEN

# There is no stand-in for Kafka's image. tests/examples.rs runs these scripts against another broker.
step "Check the Kafka profile"
compose --profile kafka config --quiet
compose --profile kafka run --rm -T --no-deps generator check examples/make_orders.sql

# Nor is there one for Grafana's.
step "Start Prometheus"
compose --profile monitoring up --detach prometheus
wait_until prometheus_has freshet_leader

step "Submit the example"
compose run --rm -T freshet submit examples/exactly_once.sql --name totals
wait_until_runs_at 4

step "Scale to three workers"
compose up --detach --no-deps --scale worker=3 worker
mapfile -t workers < <(compose ps -q worker)
wait_until all_healthy "${workers[@]}"
wait_until_runs_at 6

step "Kill a worker"
docker kill "${workers[0]}"
wait_until_runs_at 4

step "Cut a worker off the network"
docker network disconnect "${COMPOSE_PROJECT_NAME}_default" "${workers[1]}"
wait_until_runs_at 2

step "Let it back in"
docker network connect "${COMPOSE_PROJECT_NAME}_default" "${workers[1]}"
wait_until_runs_at 4

step "Check the output"
wait_until job_is '.state == "finished"'
docker exec "${workers[2]}" sh -c 'cat output/totals/part-*' | sort >"$scratch/actual"
# Each meter reads every tenth second, and a reading's id is its second.
awk 'BEGIN {
  for (minute = 0; minute < 1000; minute++) for (meter = 0; meter < 10; meter++)
    printf "\"2025-01-01 %02d:%02d:00\",%d,6,%d\n", minute / 60, minute % 60, meter, 6 * (minute * 60 + meter) + 150
}' | sort | diff - "$scratch/actual"
