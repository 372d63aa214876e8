# The four services on one Docker host, with PostgreSQL, S3, TLS and tokens. Run ./prepare first.
name: takeback

x-takeback: &takeback
  image: takeback:0.2.0
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-migration: &migration
  <<: *takeback
  depends_on:
    postgres: {condition: service_healthy}

x-service: &service
  <<: *takeback
  restart: unless-stopped
  stop_grace_period: 30s
  secrets: [ca.crt, tls.crt, tls.key, keys.pub, service-token]

x-settings: &settings
  TAKEBACK_LISTEN: 0.0.0.0:7000
  TAKEBACK_DATA_DIR: /tmp/data
  TAKEBACK_CHECKPOINT_ADDRESS: checkpoint:7000
  TAKEBACK_INVARIANT_ADDRESS: invariant:7000
  TAKEBACK_SANDBOX_ADDRESS: sandbox:7000
  TAKEBACK_TLS_CA_FILE: /run/secrets/ca.crt
  TAKEBACK_TLS_CERT_FILE: /run/secrets/tls.crt
  TAKEBACK_TLS_KEY_FILE: /run/secrets/tls.key
  TAKEBACK_TLS_SERVER_NAME: takeback
  TAKEBACK_TOKEN_KEYS_FILE: /run/secrets/keys.pub
  TAKEBACK_TOKEN_FILE: /run/secrets/service-token

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./prepare first}
      PLAN_PASSWORD: ${PLAN_PASSWORD}
      CHECKPOINT_PASSWORD: ${CHECKPOINT_PASSWORD}
      INVARIANT_PASSWORD: ${INVARIANT_PASSWORD}
      SANDBOX_PASSWORD: ${SANDBOX_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  # SeaweedFS's own ports take no key, so it has a network that only the checkpoint service is on.
  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -dir=/data, -s3, -master.volumeSizeLimitMB=1024, -volume.max=0, -master.telemetry=false]
    environment:
      AWS_ACCESS_KEY_ID: takeback
      AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD}
    networks: [content]
    volumes: ["s3:/data"]

  bucket:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [sh, -c]
    command:
      - |
        run() { echo "$$1" | timeout 10 weed shell -master=s3:9333; }
        until run s3.bucket.list | grep -q takeback; do run "s3.bucket.create -name takeback"; sleep 1; done
    networks: [content]
    depends_on: [s3]

  migrate-plan:
    <<: *migration
    command: [takeback, migrate, plan]
    environment:
      TAKEBACK_DATABASE_URL: &plan-database postgresql://takeback_plan:${PLAN_PASSWORD}@postgres/takeback_plan

  plan:
    <<: *service
    command: [takeback, serve, plan]
    # It passes on calls for the other three, so clients need only this port.
    ports: ["127.0.0.1:7001:7000"]
    depends_on:
      migrate-plan: {condition: service_completed_successfully}
    environment:
      <<: *settings
      TAKEBACK_DATABASE_URL: *plan-database
      TAKEBACK_GATEWAY: "true"

  migrate-checkpoint:
    <<: *migration
    command: [takeback, migrate, checkpoint]
    environment:
      TAKEBACK_DATABASE_URL: &checkpoint-database postgresql://takeback_checkpoint:${CHECKPOINT_PASSWORD}@postgres/takeback_checkpoint

  checkpoint:
    <<: *service
    command: [takeback, serve, checkpoint]
    ports: ["127.0.0.1:7002:7000"]
    depends_on:
      migrate-checkpoint: {condition: service_completed_successfully}
      bucket: {condition: service_completed_successfully}
    networks: [default, content]
    environment:
      <<: *settings
      TAKEBACK_DATABASE_URL: *checkpoint-database
      TAKEBACK_CONTENT_URL: s3://takeback/packs
      TAKEBACK_S3_ENDPOINT: http://s3:8333
      TAKEBACK_S3_REGION: us-east-1
      TAKEBACK_S3_ACCESS_KEY_ID: takeback
      TAKEBACK_S3_SECRET_ACCESS_KEY: ${S3_PASSWORD}

  migrate-invariant:
    <<: *migration
    command: [takeback, migrate, invariant]
    environment:
      TAKEBACK_DATABASE_URL: &invariant-database postgresql://takeback_invariant:${INVARIANT_PASSWORD}@postgres/takeback_invariant

  invariant:
    <<: *service
    command: [takeback, serve, invariant]
    ports: ["127.0.0.1:7003:7000"]
    depends_on:
      migrate-invariant: {condition: service_completed_successfully}
    environment:
      <<: *settings
      TAKEBACK_DATABASE_URL: *invariant-database

  migrate-sandbox:
    <<: *migration
    command: [takeback, migrate, sandbox]
    environment:
      TAKEBACK_DATABASE_URL: &sandbox-database postgresql://takeback_sandbox:${SANDBOX_PASSWORD}@postgres/takeback_sandbox

  sandbox:
    <<: *service
    command: [takeback, serve, sandbox]
    ports: ["127.0.0.1:7004:7000"]
    depends_on:
      migrate-sandbox: {condition: service_completed_successfully}
    # bubblewrap needs user namespaces and a /proc that it can mount again, and no capability.
    security_opt: ["no-new-privileges:true", "seccomp=unconfined", "apparmor=unconfined", "systempaths=unconfined"]
    secrets: [ca.crt, tls.crt, tls.key, keys.pub]
    volumes: ["sandbox:/var/lib/takeback"]
    environment:
      <<: *settings
      TAKEBACK_DATABASE_URL: *sandbox-database
      TAKEBACK_DATA_DIR: /var/lib/takeback/data
      TAKEBACK_TOKEN_FILE: ""
      TAKEBACK_ALLOWED_HOSTS: ${ALLOWED_HOSTS}
      TAKEBACK_ALLOWED_REGISTRIES: ${ALLOWED_REGISTRIES:-[]}

networks:
  content: {internal: true}

volumes:
  postgres:
  s3:
  sandbox:

secrets:
  ca.crt: {file: secrets/ca.crt}
  tls.crt: {file: secrets/tls.crt}
  tls.key: {file: secrets/tls.key}
  keys.pub: {file: secrets/signing.key.pub}
  service-token: {file: secrets/service-token}
