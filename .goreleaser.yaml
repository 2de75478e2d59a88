# Archives for each system, and Debian packages. See docs/install.md.
version: 2
project_name: dotbus

before:
  hooks:
    - mkdir -p completions
    - sh -c 'for shell in bash zsh fish; do go run -trimpath ./cmd/dotbus completion $shell >completions/dotbus.$shell || exit; done'

env:
  - CGO_ENABLED=0

builds:
  - main: ./cmd/dotbus
    flags: [-trimpath, -buildvcs=true]
    ldflags: [-s -w] # Go itself stamps the version, from the git tag
    mod_timestamp: "{{ .CommitTimestamp }}"
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    wrap_in_directory: true
    files: [LICENSE, README.md, CHANGELOG.md, SECURITY.md, docs/*, completions/*, deploy/debian/dotbus.*, deploy/monitoring/alerts.yml, deploy/monitoring/dashboard.json]

nfpms:
  - formats: [deb]
    file_name_template: "{{ .ConventionalFileName }}"
    maintainer: dotbus maintainers
    description: |-
      message broker that speaks NATS
      Subjects are the whole topology, and a stream syncs each message to disk
      before it acknowledges it. This package has the server and its command line.
    license: Apache-2.0
    section: net
    priority: optional
    dependencies: [adduser, init-system-helpers (>= 1.54~)]
    mtime: "{{ .CommitDate }}"
    contents:
      - { src: deploy/debian/dotbus.conf, dst: /etc/dotbus/dotbus.conf, type: config }
      - { src: deploy/debian/dotbus.service, dst: /usr/lib/systemd/system/dotbus.service }
      - { src: completions/dotbus.bash, dst: /usr/share/bash-completion/completions/dotbus }
      - { src: completions/dotbus.zsh, dst: /usr/share/zsh/vendor-completions/_dotbus }
      - { src: completions/dotbus.fish, dst: /usr/share/fish/vendor_completions.d/dotbus.fish }
      - { src: LICENSE, dst: /usr/share/doc/dotbus/copyright }
      - { src: README.md, dst: /usr/share/doc/dotbus/README.md }
      - { src: CHANGELOG.md, dst: /usr/share/doc/dotbus/CHANGELOG.md }
      - { src: docs, dst: /usr/share/doc/dotbus/docs, type: tree }
    scripts:
      postinstall: deploy/debian/postinst
      preremove: deploy/debian/prerm
      postremove: deploy/debian/postrm

checksum:
  name_template: checksums.txt

changelog:
  disable: true # CHANGELOG.md is written for users

release:
  draft: true
