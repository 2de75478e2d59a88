# Three nodes on one machine. Run ./make-env first. See docs/install.md.
name: dotbus

x-environment: &environment
  DOTBUS_APP_PASSWORD: ${DOTBUS_APP_PASSWORD:?run make-env first}
  DOTBUS_ADMIN_PASSWORD: ${DOTBUS_ADMIN_PASSWORD:?run make-env first}
  DOTBUS_MONITOR_PASSWORD: ${DOTBUS_MONITOR_PASSWORD:?run make-env first}
  DOTBUS_CLUSTER_PASSWORD: ${DOTBUS_CLUSTER_PASSWORD:?run make-env first}
  DOTBUS_ROUTES: '["nats://n1:6222", "nats://n2:6222", "nats://n3:6222"]'
  # For the command line inside a container.
  NATS_USER: app
  NATS_PASSWORD: ${DOTBUS_APP_PASSWORD:?run make-env first}

x-node: &node
  build: ../..
  restart: unless-stopped
  stop_signal: SIGUSR2 # lame duck mode
  stop_grace_period: 60s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  n1:
    <<: *node
    environment: { <<: *environment, DOTBUS_NAME: n1, DOTBUS_HOST: n1 }
    ports: ["127.0.0.1:4222:4222", "127.0.0.1:8222:8222"]
    volumes: ["n1:/data", "./dotbus.conf:/etc/dotbus/dotbus.conf:ro"]
  n2:
    <<: *node
    environment: { <<: *environment, DOTBUS_NAME: n2, DOTBUS_HOST: n2 }
    ports: ["127.0.0.1:4223:4222", "127.0.0.1:8223:8222"]
    volumes: ["n2:/data", "./dotbus.conf:/etc/dotbus/dotbus.conf:ro"]
  n3:
    <<: *node
    environment: { <<: *environment, DOTBUS_NAME: n3, DOTBUS_HOST: n3 }
    ports: ["127.0.0.1:4224:4222", "127.0.0.1:8224:8222"]
    volumes: ["n3:/data", "./dotbus.conf:/etc/dotbus/dotbus.conf:ro"]

volumes:
  n1:
  n2:
  n3:
