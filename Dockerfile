# See docs/install.md.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /out/dotbus ./cmd/dotbus \
    && mkdir /out/data

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/dotbus /usr/local/bin/dotbus
# A new volume takes its owner from this directory.
COPY --from=build --chown=65532:65532 /out/data /data
COPY deploy/docker/dotbus.conf /etc/dotbus/dotbus.conf
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
WORKDIR /data
VOLUME /data
EXPOSE 4222 6222 8222
HEALTHCHECK --interval=5s --timeout=6s --start-period=5m CMD ["dotbus", "health"]
ENTRYPOINT ["dotbus"]
CMD ["serve", "-c", "/etc/dotbus/dotbus.conf"]
