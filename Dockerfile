# The binary is linked statically, so it needs no base and can be copied into any job's image.
# Name a base only if a kubeconfig's exec plugin needs one.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=release
# The second is as in .cargo/config.toml, and takes some 40 ms off each start.
ENV CARGO_INCREMENTAL=0 AWS_LC_SYS_NO_JITTER_ENTROPY=1
WORKDIR /src

# The dependencies get a layer of their own, which a change under src/ does not rebuild.
COPY Cargo.toml Cargo.lock ./
RUN mkdir src && touch src/lib.rs \
    && cargo build --locked --profile "$PROFILE" --lib \
    && rm -r src

COPY src src
# Cargo goes by modification times, and the copied files are older than that layer.
RUN touch src/lib.rs \
    && cargo rustc --locked --profile "$PROFILE" --bin deadlined -- \
        -C target-feature=+crt-static -C strip=symbols \
    && install -D target/*/deadlined /image/usr/local/bin/deadlined \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
    && install -d -o 65532 -g 65532 -m 700 /image/var/lib/deadlined \
    && install -d -o 65532 -g 65532 -m 755 /image/ca

FROM ${RUNTIME_IMAGE}
COPY --from=build /image/ /
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV DEADLINED_STATE_DIR=/var/lib/deadlined DEADLINED_CA_EXPORT=/ca
# All that it writes: the first is private, and the second is for jobs.
VOLUME ["/var/lib/deadlined", "/ca"]
HEALTHCHECK --interval=5s --timeout=10s --start-period=30s CMD ["deadlined", "health"]
ENTRYPOINT ["deadlined"]
CMD ["serve"]
