# A Freshet cluster on one machine. docs/deploy.md explains it.
#
#   docker compose up --detach
#   docker compose run --rm freshet submit examples/exactly_once.sql --name totals
#   docker compose up --detach --scale worker=4
#   docker compose --profile kafka up --detach
#   docker compose --profile monitoring up --detach

x-freshet: &freshet
  image: ${FRESHET_IMAGE:-freshet:local}
  init: true
  cap_drop: [ALL]
  environment:
    FRESHET_COORDINATOR: coordinator:7070
    AWS_ENDPOINT: http://store:8333
    AWS_ALLOW_HTTP: "true"
    AWS_REGION: us-east-1
  entrypoint: [sh, -c, '. /secrets/store && . /secrets/token && exec freshet "$$@"', freshet]
  volumes:
    - secrets:/secrets:ro
    - data:/data
    - ./examples:/data/examples:ro

x-health: &health
  interval: 2s
  timeout: 5s
  retries: 5
  start_period: 120s

services:
  # Makes the credentials on the first start, and exits.
  secrets:
    image: ${FRESHET_IMAGE:-freshet:local}
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args: [BUILD_IMAGE, RUNTIME_IMAGE]
    network_mode: none
    entrypoint:
      - sh
      - -ec
      - |
        umask 077
        random() { od -An -N20 -tx1 /dev/urandom | tr -d ' \n'; }
        [ -s /secrets/token ] || echo "export FRESHET_TOKEN=$$(random)" >/secrets/token
        [ -s /secrets/store ] || echo "export AWS_ACCESS_KEY_ID=freshet AWS_SECRET_ACCESS_KEY=$$(random)" >/secrets/store
    volumes:
      - secrets:/secrets

  store:
    image: ${STORE_IMAGE:-chrislusf/seaweedfs:4.18}
    init: true
    entrypoint: [sh, /store.sh]
    volumes:
      - secrets:/secrets:ro
      - store:/data
      - ./deploy/store.sh:/store.sh:ro
    depends_on:
      secrets: { condition: service_completed_successfully }
    healthcheck:
      <<: *health
      test: test -e /tmp/has-bucket && wget -q -O /dev/null http://127.0.0.1:8333/healthz
    restart: unless-stopped

  coordinator:
    <<: *freshet
    command: coordinator --storage s3://freshet/cluster --listen 0.0.0.0:7070 --advertise coordinator:7070
    ports:
      - 127.0.0.1:${FRESHET_PORT:-7070}:7070
    depends_on:
      store: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: healthy 7070
    restart: unless-stopped

  worker:
    <<: *freshet
    command: >-
      worker --listen 0.0.0.0:7071 --slots 2 --memory ${WORKER_MEMORY:-1g}
      --data-dir /var/lib/freshet --allow-path /data
    scale: 2
    depends_on:
      coordinator: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: healthy 7071
    # Time to hand its tasks over through a checkpoint.
    stop_grace_period: 1m
    restart: unless-stopped

  # One broker without a login, on the private network only.
  kafka:
    image: ${KAFKA_IMAGE:-apache/kafka:4.1.0}
    profiles: [kafka]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_NUM_PARTITIONS: "4"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: "24"
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      <<: *health
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --create --if-not-exists --topic orders
      # Each check starts a JVM.
      interval: 15s
      timeout: 30s
    restart: unless-stopped

  generator:
    <<: *freshet
    profiles: [kafka]
    command: run examples/make_orders.sql
    depends_on:
      secrets: { condition: service_completed_successfully }
      kafka: { condition: service_healthy }
    restart: unless-stopped

  # Makes a viewer's token for Prometheus and a password for Grafana on the first start, and exits.
  monitoring-secrets:
    <<: *freshet
    profiles: [monitoring]
    entrypoint:
      - sh
      - -ec
      - |
        . /secrets/token
        cd /var/lib/freshet
        [ -s grafana-password ] || od -An -N20 -tx1 /dev/urandom | tr -d ' \n' >grafana-password
        [ -s token ] || freshet token create "prometheus-$$(date +%s)" --role viewer >token
    volumes:
      - secrets:/secrets:ro
      - monitoring:/var/lib/freshet
    depends_on:
      coordinator: { condition: service_healthy }

  # It has no login, so it is on the private network only.
  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    profiles: [monitoring]
    cap_drop: [ALL]
    command: --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
    volumes:
      - monitoring:/monitoring:ro
      - prometheus:/prometheus
      - ./deploy/prometheus:/etc/prometheus:ro
    depends_on:
      monitoring-secrets: { condition: service_completed_successfully }
    restart: unless-stopped

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    profiles: [monitoring]
    cap_drop: [ALL]
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /monitoring/grafana-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/freshet.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    volumes:
      - monitoring:/monitoring:ro
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/dashboards:ro
    depends_on:
      monitoring-secrets: { condition: service_completed_successfully }
    restart: unless-stopped

  # The command line, for `docker compose run`.
  freshet:
    <<: *freshet
    profiles: [client]

volumes:
  secrets:
  store:
  data:
  kafka:
  monitoring:
  prometheus:
